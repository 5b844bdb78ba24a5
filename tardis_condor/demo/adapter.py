"""The adapter watches a drone through a collector crash, and drains it."""

from tardis_condor.demo.stage import ask, expect, say, show_command
from tardis_condor.sandbox import Pool, wait_until
from tardis_condor.sandbox.payload import Payload
from tardis_condor.sandbox.service import Daemon

DRONE = "demo-drone"


def show(pool: Pool) -> None:
    say("Starting a drone with 4 cores, three jobs for it, and the daemon")
    drone = pool.start_drone(DRONE, knobs={"MaxJobRetirementTime": 86400})
    jobs = Payload(pool, 3).wait_until_running()
    daemon = Daemon(pool, "adapter", BatchSystem={"absence_grace": "2s"}).start()
    wait_until(lambda: ask(daemon, DRONE)["jobs"] == 3, "the jobs to show")
    show_command(daemon, "check")
    show_command(daemon, "status")

    def answers() -> list[object]:
        machine = ask(daemon, DRONE)
        return [machine[key] for key in ("status", "allocation", "utilisation")]

    say("Killing the collector: the answers stay the same")
    before = answers()
    master = pool.manager.daemon("master")
    master.suspend()  # or it would restart the collector before we could look
    pool.manager.daemon("collector").kill()
    wait_until(lambda: ask(daemon, DRONE)["rule"] == "held", "the daemon to notice")
    show_command(daemon, "status", DRONE)
    master.resume()

    def listed_again() -> bool:
        expect(answers() == before, "the answers do not change")
        return bool(ask(daemon, DRONE)["rule"] == "listed")

    wait_until(listed_again, "the new collector to hear of the drone")

    say("The collector is back. Draining the drone while its jobs run")
    show_command(daemon, "drain", DRONE)
    show_command(daemon, "status")
    expect(jobs.finish(), "no job is evicted")
    wait_until(lambda: ask(daemon, DRONE)["status"] == "Drained", "the drone to empty")
    say("All three jobs ran to their end on their first start")
    show_command(daemon, "status", DRONE)
    drone.stop()
    daemon.stop()
