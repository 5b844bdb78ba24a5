"""The whole cycle: idle jobs, pilots at a site, two crashes, and back to zero."""

import signal
from typing import Any

from tardis_condor.demo.stage import ask, expect, say, show_command
from tardis_condor.sandbox import Pool, wait_until
from tardis_condor.sandbox.payload import Payload
from tardis_condor.sandbox.service import Daemon
from tardis_condor.sandbox.sites import site_sections


def show(overlay: Pool) -> Daemon:
    say("Starting a second pool, the site, and a daemon that may borrow 4 of its cores")
    site = Pool(overlay.sandbox, "site").start()
    site.start_drone("worker", cpus=8, memory=8192)
    daemon = Daemon(overlay, "drones", **site_sections(site, quota=4, idle_timeout="5s")).start()

    def drones() -> list[Any]:
        return list(ask(daemon)["fleet"]["drones"])

    say("Queueing four jobs in the overlay, which has no machine")
    jobs = Payload(overlay, 4).wait_until_running()
    wait_until(lambda: [drone["jobs"] for drone in drones()] == [2, 2], "two busy drones")
    show_command(daemon, "status")

    say("Killing the overlay's collector and the daemon, then starting the daemon again")
    before = {drone["uuid"] for drone in drones()}
    overlay.manager.daemon("collector").kill()
    daemon.stop(signal.SIGKILL)
    daemon.start()
    wait_until(lambda: {drone["phase"] for drone in drones()} == {"available"}, "the drones")
    expect({drone["uuid"] for drone in drones()} == before, "the same drones are still there")

    say("The same two drones are still at work. Letting their jobs end")
    expect(jobs.finish(), "no job is lost")
    wait_until(lambda: not drones(), "the drones to be drained and removed")
    expect(not site.run("condor_q", "-af", "ClusterId"), "no pilot is left at the site")
    say("Every job ran to its end on its first start, and the site has its cores back")
    show_command(daemon, "status")
    return daemon
