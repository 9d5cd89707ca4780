import asyncio
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from starlette.responses import Response

from tests.builtin.mcp_plugin.server import make_server
from tests.support.processes import until
from turnkeeper.testing import Chat, ScriptedModel


def stdio(folder, **settings):
    script = Path(__file__).with_name("server.py")
    return {"command": [sys.executable, str(script), str(folder)], "start_wait": 60, **settings}


class Agent(Chat):
    def __init__(self, approve=False, **servers):
        self.model = ScriptedModel(otherwise="ok")
        plugins = {"agent-loop": {}, "mcp": {"servers": servers}}
        super().__init__(plugins, model=self.model, approve=approve)

    async def run(self, request):
        """The result of one call."""
        self.model.script.append(request)
        [result] = (await self.send("go")).results
        return result

    async def offered(self):
        return {tool.name: tool for tool in await self.agent.registry.tools()}


class HttpServer:
    """The test server on a loopback port, which it keeps while it is down."""

    def __init__(self, folder, *, token=None, legacy=False):
        self.folder, self.token, self.legacy = folder, token, legacy
        self.headers = []
        self._reserved = self._bind(0)
        self.port = self._reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def close(self):
        self._reserved.close()

    @staticmethod
    def _bind(port):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    def cut_connections(self):
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()

    @asynccontextmanager
    async def up(self):
        self.mcp = make_server(self.folder)
        app = self.mcp.streamable_http_app()

        async def front(scope, receive, send):
            headers = {name.decode(): value.decode() for name, value in scope.get("headers", ())}
            answer = app
            if scope["type"] == "http":
                self.headers.append(headers)
                if self.token and headers.get("authorization") != f"Bearer {self.token}":
                    answer = Response(status_code=401)
                elif self.legacy and headers.get("mcp-method") == "server/discover":
                    answer = Response(status_code=400)
            await answer(scope, receive, send)

        config = uvicorn.Config(front, log_config=None, timeout_graceful_shutdown=1, lifespan="on")
        self._server = server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([self._bind(self.port)]))
        await until(lambda: server.started)
        try:
            yield self
        finally:
            for listener in server.servers:
                listener.close()
            self.cut_connections()
            await server.shutdown()
            serving.cancel()
            await asyncio.wait([serving])
