"""The config file: TARDIS's format, with a few sections of our own."""

from tardis_condor.config.load import Config, load_config, open_adapter
from tardis_condor.config.sections import BatchSystemSection, DaemonSection

__all__ = ["BatchSystemSection", "Config", "DaemonSection", "load_config", "open_adapter"]
