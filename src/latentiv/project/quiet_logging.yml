# For runs started from Python or the command line, which report errors themselves.
# An incremental configuration leaves the caller's handlers as they are.
version: 1
incremental: true
loggers:
  kedro:
    level: CRITICAL
