"""The long-running service and its HTTP interface."""
