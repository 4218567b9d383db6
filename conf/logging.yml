# Logging of `kedro run`. Set the `kedro` logger to INFO to see every load, save and node call.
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
    level: WARNING
