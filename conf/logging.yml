# Logging of `kedro run`. Set the last two loggers to INFO to see every load, save and node call.
version: 1
disable_existing_loggers: false

handlers:
  rich:
    class: kedro.logging.RichHandler
    rich_tracebacks: true
    show_path: false

root:
  handlers: [rich]

loggers:
  latentiv:
    level: INFO
  kedro:
    level: INFO
  kedro.io.data_catalog:
    level: WARNING
  kedro.pipeline.node:
    level: WARNING
