"""Codex's requests. Those for approval go to the person; all others are declined.

A question ends the Step, and Codex sends the request again to the next Step's connection.
"""

import hashlib
import json

from turnkeeper.plugin import Ask, Effects, Turn

from .rpc import METHOD_NOT_FOUND, Json
from .thread import Thread

_FILE_CHANGE = "item/fileChange/requestApproval"
_PERMISSIONS = "item/permissions/requestApproval"
_ACTIONS = {
    "item/commandExecution/requestApproval": "command",
    _FILE_CHANGE: "file_change",
    _PERMISSIONS: "permissions",
}
_SHOWN = (
    "command",
    "cwd",
    "reason",
    "networkApprovalContext",
    "additionalPermissions",
    "grantRoot",
    "permissions",
)
_DECLINED: dict[str, Json] = {
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}


class Approvals:
    def __init__(self, turn: Turn, thread: Thread) -> None:
        self._thread = thread
        # Earlier decisions are kept too: Codex may send open requests again in any order.
        self._decided: dict[str, bool] = {}
        if turn.state and turn.results:
            self._decided = turn.state["decided"] | {turn.state["asked"]: turn.results[0].ok}

    async def handle(self, request: Json, items: dict[str, Json]) -> Effects | None:
        """Answer a request, or return the question that the person must answer first."""
        method, reply = request["method"], self._thread.connection.send
        if method in _DECLINED:
            await reply(id=request["id"], result=_DECLINED[method])
        elif method not in _ACTIONS:
            error = {"code": METHOD_NOT_FOUND, "message": f"Turnkeeper does not serve {method}"}
            await reply(id=request["id"], error=error)
        elif (key := _fingerprint(request)) in self._decided:
            await reply(id=request["id"], result=_verdict(request, self._decided[key]))
        else:
            ask = Ask(_ACTIONS[method], await self._details(request, items))
            return Effects([ask], state={"asked": key, "decided": self._decided})
        return None

    async def _details(self, request: Json, items: dict[str, Json]) -> Json:
        params = request["params"]
        details = {name: params[name] for name in _SHOWN if params.get(name)}
        if request["method"] == _FILE_CHANGE:
            item = items.get(params["itemId"]) or await self._thread.open_item(params["itemId"])
            details["changes"] = {
                change["path"]: change["kind"] | {"diff": change["diff"]}
                for change in item.get("changes", [])
            }
        return details


def _fingerprint(request: Json) -> str:
    """Ids restart with the server, so a request is known by all that it says, its turn included."""
    whole = json.dumps([request["id"], request["method"], request["params"]], sort_keys=True)
    return hashlib.sha256(whole.encode()).hexdigest()


def _verdict(request: Json, allowed: bool) -> Json:
    if request["method"] == _PERMISSIONS:
        return {"permissions": request["params"]["permissions"] if allowed else {}, "scope": "turn"}
    return {"decision": "accept" if allowed else "decline"}
