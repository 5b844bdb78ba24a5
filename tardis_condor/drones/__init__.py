"""Pilots at sites, started for idle jobs and ended when their drones are empty.

`policy` and what it imports decide, without I/O. `fleet` gathers the facts and acts.
"""

import logging

logging.getLogger(__name__).addHandler(logging.NullHandler())
