"""Validation and quoting."""

import asyncio
import json
import re
import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tardis_condor.condor.event_log import Position, read_log
from tardis_condor.condor.submit_language import can_carry, describe_cluster, quote_words
from tardis_condor.errors import SpecError
from tardis_condor.executors.files import LocalFiles
from tardis_condor.jobs import JobSpec, launch
from tardis_condor.jobs.commands import submit_commands
from tardis_condor.sandbox import Pool
from tardis_condor.units import MB

FRAGMENTS = [*"$()'\"\\ \t#,;=a{}[]@é", "$$", "$(", "ENV", "DOLLAR", "Process"]
WORDS = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


def words_of(arguments):
    """What the starter makes of a job's Arguments."""
    expanded = arguments.replace("$$(DOLLARDOLLAR)", "\0")
    assert "$$(" not in expanded
    words = re.findall(r"(?:'(?:[^']|'')*'|[^' \t])+", expanded.replace("\0", "$$"))
    return [re.sub(r"'((?:[^']|'')*)'", lambda m: m[1].replace("''", "'"), word) for word in words]


def submitted_words(pool, jobs):
    cluster = pool.run("condor_submit", "-terse", stdin=describe_cluster(jobs)).partition(".")[0]
    ads = json.loads(pool.run("condor_q", cluster, "-json", "-attributes", "Arguments,ProcId"))
    return [words_of(ad["Arguments"]) for ad in sorted(ads, key=lambda ad: ad["ProcId"])]


@pytest.fixture(scope="module")
def pool(module_sandbox):
    return Pool(module_sandbox).start()


@settings(max_examples=60)
@given(st.lists(st.lists(WORDS.filter(can_carry), min_size=1, max_size=6), min_size=1, max_size=8))
def test_any_carried_text_survives_a_real_submit(pool, rows):
    jobs = [{"executable": "/bin/true", "arguments": quote_words(words)} for words in rows]
    assert submitted_words(pool, jobs) == rows


@settings(max_examples=60)
@given(st.lists(WORDS, min_size=2, max_size=4))
def test_text_around_the_names_of_jobs_survives(pool, parts):
    words = {name: name.join(parts) for name in ("a", "7", "ENV")}
    assume(all(map(can_carry, words.values())))
    jobs = [
        {"key": name, "executable": "/bin/true", "arguments": quote_words([word])}
        for name, word in words.items()
    ]
    assert submitted_words(pool, jobs) == [[word] for word in words.values()]


@settings(max_examples=60)
@given(st.text(st.sampled_from('$(\\\n\r0a%c"é'), max_size=12))
def test_any_script_reaches_the_shell(text):
    argv = launch.argv(JobSpec(["printf", "%s", "!"], worker_init=f"printf %s '{text}'"), {})
    assert all(map(can_carry, argv))
    assert subprocess.run(argv, capture_output=True).stdout == f"{text}!".encode()


@given(st.lists(st.text(), max_size=5), st.data())
def test_log_reads_the_same_however_it_grows(tmp_path_factory, reasons, data):
    events = [
        {"EventTypeNumber": 12, "Cluster": 1, "HoldReason": text, "ToE": {}} for text in reasons
    ]
    content = "".join(json.dumps(event, indent=2) + "\n" for event in events).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(content)), max_size=4)))
    log = tmp_path_factory.getbasetemp() / "growing.log"

    async def follow():
        position, seen = Position(), []
        for cut in *cuts, len(content):
            log.write_bytes(content[:cut])
            async for piece in read_log(LocalFiles(), str(log), position):
                assert not piece.has_gap
                position, seen = (
                    piece.position,
                    seen + [event.hold_reason for event in piece.events],
                )
        return seen

    assert asyncio.run(follow()) == reasons


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": ""}, "command: it is empty"),
        ({"command": ["a\nb"]}, "command: HTCondor cannot carry a line break"),
        ({"command": ["$$$(x)"]}, "cannot carry $$$("),
        ({"command": "a\0b"}, "null byte"),
        ({"command": ["x" * 200_000]}, "longer than"),
        ({"environment": {"A B": "x"}}, "not a variable name"),
        ({"environment": {"A": "x\ny"}}, "environment: HTCondor cannot carry a line break"),
        ({"request_cpus": 0}, "request_cpus: expected a whole number from 1"),
        ({"request_memory": "lots"}, "not a size"),
        ({"request_memory": "65GB"}, "over the limit of 65536 MB"),
        ({"extra": {"RequestMemory": "1TB"}}, "over the limit"),
        ({"wall_time": "30"}, "needs a unit"),
        ({"kill_signal": "SIGNOPE"}, "not a signal"),
        ({"inputs": ["a,b"]}, "comma"),
        ({"stdout": "$$(x)"}, "stdout"),
        ({"bind_paths": ["/a"]}, "needs container_image"),
        ({"bind_paths": ["a"], "container_image": "i"}, "/source"),
        ({"extra": {"queue": "5"}}, "set by tardis-condor"),
        ({"extra": {"+Cmd": '"/bin/id"'}}, "set by tardis-condor"),
        ({"extra": {"MY.TardisCondorTag": "1"}}, "set by tardis-condor"),
        ({"extra": {"UserLog": "x"}}, "set by tardis-condor"),
        ({"extra": {"RequestCpus": "8"}, "request_cpus": 1}, "another key"),
        ({"extra": {"a": "1\nqueue 5"}}, "line break"),
        ({"extra": {"a": "1 \\"}}, "backslash"),
        ({"extra": {"include : x": "1"}}, "not the name"),
    ],
)
def test_refusals_give_the_reason(fields, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        submit_commands(JobSpec(**{"command": "true"} | fields), "/", {}, max_memory=65536 * MB)
