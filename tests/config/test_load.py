from pathlib import Path

import pytest

from tardis_condor import ConfigError, ShellExecutor, SSHExecutor
from tardis_condor.config import load_config

SECTION = """\
BatchSystem:
  adapter: HTCondor
  max_age: 2
  ratios:
    cpu_ratio: Real(TotalSlotCpus-Cpus)/TotalSlotCpus
  options:
    pool: 127.0.0.1:9620
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return write_and_load


def indented(text):
    return "".join(f"  {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "content",
    [
        SECTION,
        "pipeline:\n  - !LinearController\n    rate: 1\n  - !TardisPoolFactory\ntardis:\n"
        + indented(SECTION),
        "\ufeff" + SECTION.replace("\n", "\r\n"),
        SECTION.encode("utf-16"),
        SECTION.replace("2\n", "2m\n"),
        SECTION.replace("2\n", '"120 s"\n'),
        "x-base: &base {max_age: 2}\n" + SECTION.replace("max_age: 2", "<<: *base"),
        SECTION + "Sites:\n  - {name: Cloud, adapter: OpenStack}\nCloud: {auth_url: x}\n",
    ],
)
def test_tardis_section_works_as_it_is(load, content):
    section = load(content).batch_system
    assert (section.max_age, section.collectors) == (120, ["127.0.0.1:9620"])
    assert section.ratios == {"cpu_ratio": "Real(TotalSlotCpus-Cpus)/TotalSlotCpus"}


@pytest.mark.parametrize(
    "factory",
    ["!TardisPoolFactory", "__type__: tardis.resources.poolfactory.create_composite_pool"],
)
def test_two_files(load, tmp_path, factory):
    (tmp_path / "tardis.yml").write_text(SECTION)
    config = load(f"pipeline:\n  - {factory}\n    configuration: tardis.yml\n")
    assert config.batch_system.max_age == 120


@pytest.mark.parametrize("spelling", ["!Tardis{}", "!{}", "\n    __type__: tardis.executors.{}"])
@pytest.mark.parametrize("kind", ["ShellExecutor", "SSHExecutor", "DupingSSHExecutor"])
def test_executors(load, spelling, kind):
    ssh = "\n    host: 127.0.0.1\n    on_disconnect_retry: true\n    password: 0123" * (
        "SSH" in kind
    )
    executor = load(f"{SECTION}  executor: {spelling.format(kind)}{ssh}").batch_system.executor()
    assert type(executor) is (SSHExecutor if ssh else ShellExecutor)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            SECTION + "  max_stail: 1h",
            ":8: BatchSystem.max_stail: unknown key; did you mean max_stale",
        ),
        (SECTION + "  max_age: 1", ":8: BatchSystem.max_age: repeated key, first on line 3"),
        (SECTION + "  timeout: 30", "BatchSystem.timeout: 30 needs a unit"),
        (SECTION + "  timeout: 0s", "must be at least"),
        (SECTION + "  timeout: -3s", "not a duration"),
        (SECTION + "  timeout:", "needs a value"),
        (SECTION + "  drain: gracefull", "did you mean graceful"),
        (SECTION + "  executor: !TardisSHExecutor", "did you mean TardisSSHExecutor"),
        (SECTION + "  executor: ssh", "start it with a tag"),
        (SECTION + "  executor: !SSHExecutor {hots: a}", "did you mean host"),
        (SECTION + "  executor: !SSHExecutor {port: 1}", "host is missing"),
        (SECTION + "    json:", "options.json would hide drones"),
        (SECTION + "Daemon: {port: !!bool x}", "Daemon.port"),
        (SECTION.replace("max_age: ", "max_age:\u00a0"), "no-break space"),
        (SECTION + "Deamon: {}", "unknown section; did you mean Daemon"),
        (SECTION + "Daemon: {port: 70000}", "Daemon.port: expected int <= 65535"),
        (SECTION + "Daemon: {tls_key: k}", "tls_key needs tls_cert"),
        (SECTION + "tardis:\n" + indented(SECTION), "repeated section"),
        (SECTION.replace("127.0.0.1:9620", ""), "options.pool needs a collector"),
        (SECTION.replace("  adapter", "\tadapter"), "not tabs"),
        (SECTION.encode() + b"# caf\xe9\n", "UTF-8"),
        ("Daemon: {}", "BatchSystem is missing"),
        ("", "empty"),
        ("- a", "expected keys"),
        ("[" * 200, "nested more than"),
        ("a: &a [*a]", "contains itself"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "more than 2,000,000 values",
        ),
    ],
    ids=lambda value: value if len(value) < 70 else "file",
)
def test_mistakes_get_one_line(load, content, message):
    with pytest.raises(ConfigError, match=r"config\.yaml") as caught:
        load(content)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "line",
    ['password: "hunter2', "mfa_config: [{prompt: a, totp: hunter21}]", "password: [hunter2]"],
)
def test_errors_quote_no_secret(load, line):
    with pytest.raises(ConfigError) as caught:
        load(f"{SECTION}  executor: !SSHExecutor\n    host: 127.0.0.1\n    {line}\n")
    assert "hunter2" not in str(caught.value)


def test_option_quoted_for_tardis_shell(load):
    options = load(SECTION + """    constraint: "'Cpus >= 0'"\n""").batch_system.options
    assert options["constraint"] == "Cpus >= 0"


@pytest.mark.parametrize(
    "line", ["known_hosts: /nope", "client_keys: [{a: b}]", "tunnel: {host: a, client_keys: /nope}"]
)
def test_unusable_ssh_values_are_found_before_connecting(load, line):
    config = load(f"{SECTION}  executor: !SSHExecutor\n    host: 127.0.0.1\n    {line}\n")
    with pytest.raises(ConfigError, match=r"BatchSystem\.executor"):
        config.adapter()


def test_example_is_valid():
    example = Path(__file__).parents[2] / "config.example.yaml"
    assert load_config(example).batch_system.max_age == 60
