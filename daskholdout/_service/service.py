"""All that one server holds."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from daskholdout._service.desk import Desk
from daskholdout._service.metrics import Metrics
from daskholdout._service.shelf import Shelf
from daskholdout._service.tokens import Holder, Tokens
from daskholdout._study.coordinator import Coordinator
from daskholdout._study.study import Study


class Service:
    def __init__(self, folder: Path, scheduler: str | None = None, allows_onnx: bool = False) -> None:
        self.folder, self.tokens, self.shelf = folder, Tokens(folder), Shelf(folder, allows_onnx)
        with ExitStack() as stack:
            # The desk's coordinator is locked while it scans. This one does all that needs only the ledger.
            self.records = Coordinator(folder, None)
            self.study = stack.enter_context(Study(self.records, str(folder)))
            self.desk = stack.enter_context(closing(Desk(folder, scheduler)))
            self.metrics = Metrics(self.desk, self.records)
            self.close = stack.pop_all().close


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _holder(request: Request) -> Holder:
    holder: Holder = request.scope["auth"]
    return holder


Served = Annotated[Service, Depends(_service)]
Caller = Annotated[Holder, Depends(_holder)]
