"""The overlay pool as a controller sees it: a cache of its slots, and drains."""

import logging

# What is logged here also reaches callers as answers or errors, so it need not reach stderr.
logging.getLogger(__name__).addHandler(logging.NullHandler())
