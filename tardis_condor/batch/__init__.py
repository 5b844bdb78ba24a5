"""Batches of jobs that live in a folder, and a function mapped over items."""

from tardis_condor.batch.batch import Batch
from tardis_condor.batch.from_file import submit_file
from tardis_condor.batch.mapping import RemoteMap, RemoteTraceback
from tardis_condor.batch.report import BatchReport, JobReport

__all__ = ["Batch", "BatchReport", "JobReport", "RemoteMap", "RemoteTraceback", "submit_file"]
