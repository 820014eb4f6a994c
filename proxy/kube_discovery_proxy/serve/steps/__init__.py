"""The steps of a request. `serve.handler` shows their order."""
