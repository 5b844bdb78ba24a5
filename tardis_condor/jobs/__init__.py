"""Jobs on a schedd: describe, submit exactly once, track and cancel."""

from tardis_condor.jobs.jobset import Cancellation, JobSet
from tardis_condor.jobs.schedd import Schedd
from tardis_condor.jobs.spec import JobSpec
from tardis_condor.jobs.state import JobId, JobState, JobStatus

__all__ = ["Cancellation", "JobId", "JobSet", "JobSpec", "JobState", "JobStatus", "Schedd"]
