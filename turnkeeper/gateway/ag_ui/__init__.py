"""AG-UI, the protocol of chat front ends such as CopilotKit and assistant-ui."""

from turnkeeper.gateway.ag_ui.route import router

__all__ = ["router"]
