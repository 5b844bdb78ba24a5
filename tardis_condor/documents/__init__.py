"""Files that users write, read into typed values."""

from tardis_condor.documents.entry import Duration, Entry, ReadWith, Unread, duration, values_for
from tardis_condor.documents.files import document_from, read_bytes, read_document, read_text

__all__ = [
    "Duration",
    "Entry",
    "ReadWith",
    "Unread",
    "document_from",
    "duration",
    "read_bytes",
    "read_document",
    "read_text",
    "values_for",
]
