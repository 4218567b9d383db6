"""Kedro's project settings."""

import warnings

from latentiv.project.hooks import MistakeHook, ParameterHook, PassesHook, ProgressHook
from latentiv.project.tracking import TRACKING
from latentiv.project.versions import VERSIONS
from latentiv.project.workflow import WorkflowHook

# Addressed to Kedro's developers, and repeated for each configuration file.
warnings.filterwarnings("ignore", "register_new_resolver", module="kedro.config")

HOOKS = (
    ParameterHook(),
    MistakeHook(),
    ProgressHook(),
    PassesHook(),
    WorkflowHook(),
    VERSIONS,
    TRACKING,
)

# The first sends usage data. The second writes into whichever Kedro project holds the working
# folder, which for the command line is someone else's.
DISABLE_HOOKS_FOR_PLUGINS = ("kedro-telemetry", "kedro-viz")

CONFIG_LOADER_ARGS = {
    "base_env": "base",
    "default_run_env": "local",
    "merge_strategy": {"parameters": "soft"},  # an environment overrides values, not whole blocks
}
