# ruff: noqa: E501
"""Providers' errors, under the kind that each is.

The first field names the provider, and where the code or wording is from. Ids and amounts are
changed, and where a source gives only the wording, it stands in that provider's usual envelope.

- "docs": the maker's list of errors.
- "seen": quoted in a public bug report or test.
- "Pydantic AI", "LiteLLM": what that library matches or sends.
- "recalled": written from memory of that provider, and not checked against a source.

A last field gives the pause in seconds, or the reset time, that must be found.
"""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple


class Case(NamedTuple):
    source: str
    status: int
    body: Any
    back: float | datetime | None = None
    headers: Any = None


def error(message, code=None, type=None, **more):
    return {"error": {"message": message, "type": type, "code": code, **more}}


def anthropic(type, message):
    return {"type": "error", "error": {"type": type, "message": message}}


def google(code, status, message, *details):
    return {"error": {"code": code, "message": message, "status": status, "details": details}}


def over(*limits):
    violations = [{"quotaId": f"GenerateRequests{each}PerProjectPerModel"} for each in limits]
    return {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": violations}


def retry(delay):
    return {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}


def bedrock(code, message):
    return {"Error": {"Code": code, "Message": message}}


def minimax(code, message):
    return {"choices": None, "base_resp": {"status_code": code, "status_msg": message}}


def routed(code, raw):
    raw = raw if isinstance(raw, str) else json.dumps(raw)
    return error("Provider returned error", code, metadata={"raw": raw, "provider_name": "Any"})


def flat(message, code=400, type="BadRequestError"):
    return {"object": "error", "message": message, "type": type, "param": None, "code": code}


def failed(code, message):
    return {"object": "response", "status": "failed", "error": {"code": code, "message": message}}


THEN = datetime(2100, 1, 1, tzinfo=UTC)
INVALID = "invalid_request_error"
EXCEEDED = "You exceeded your current quota, please check your plan and billing details."
SPENT = "RESOURCE_EXHAUSTED"
GROQ = "Rate limit reached for model `m` in organization `o` service tier `on_demand` on "
UPSELL = " Need more tokens? Upgrade to Dev Tier today at https://console.groq.com/settings/billing"
AZURE = "Requests have exceeded token rate limit of your current OpenAI S0 pricing tier. "
TOO_LONG_FOR_CLAUDE = anthropic(INVALID, "prompt is too long: 213462 tokens > 200000 maximum")
WINDOWS = {
    "X-RateLimit-Remaining-Requests": "499",
    "X-RateLimit-Reset-Requests": "9h",
    "X-RateLimit-Remaining-Tokens": "0",
    "X-RateLimit-Reset-Tokens": "7.5s",
}

# fmt: off
QUOTA = [
    Case("OpenAI, Pydantic AI", 429, error(EXCEEDED, "insufficient_quota")),
    Case("OpenAI, Pydantic AI", 429, error("", "project_spend_limit_exceeded")),
    Case("OpenAI, Pydantic AI", 200, failed("insufficient_quota", EXCEEDED)),
    Case("OpenAI, seen", 429, error("The usage limit has been reached", type="usage_limit_reached", resets_at=4102444800), THEN),
    Case("OpenAI, seen", 429, error("", type="usage_limit_reached", resets_in_seconds=13872), 13872),
    Case("OpenAI, recalled", 429, error("Rate limit reached on requests per day (RPD): Limit 200. Please try again in 7m12s.", "rate_limit_exceeded"), 432),
    Case("Anthropic, recalled", 400, anthropic(INVALID, "Your credit balance is too low to access the Anthropic API.")),
    Case("Anthropic, recalled", 400, anthropic(INVALID, "You have reached your specified API usage limits. You will regain access on 2100-01-01 at 00:00 UTC."), THEN),
    Case("Anthropic, recalled", 429, anthropic("rate_limit_error", "Error"), THEN, {"anthropic-ratelimit-unified-reset": "4102444800"}),
    Case("Gemini, seen", 429, [google(429, SPENT, EXCEEDED, over("PerMinute", "PerDay"), retry("47s"))], 47),
    Case("Gemini, seen", 429, google(429, SPENT, f"{EXCEEDED}\n* Quota exceeded for metric: free_tier_requests, limit: 0, model: m\nPlease retry in 45.5s."), 45.5),
    Case("Gemini, seen", 429, error(json.dumps(google(429, SPENT, EXCEEDED, over("PerDay"), retry("30000s")), indent=2)), 30000),
    Case("Gemini, Pydantic AI", 400, google(400, "FAILED_PRECONDITION", "Gemini API free tier is not available in your country. Please enable billing on your project.")),
    Case("Gemini, recalled", 429, google(429, SPENT, "Your prepayment credits are depleted.")),
    Case("Bedrock, Pydantic AI", 400, bedrock("ServiceQuotaExceededException", "")),
    Case("Bedrock, recalled", 429, bedrock("ThrottlingException", "Too many tokens per day, please wait before trying again.")),
    Case("DeepSeek, recalled", 402, error("Insufficient Balance", INVALID, "unknown_error")),
    Case("DashScope, docs", 400, error("Access denied, please make sure your account is in good standing.", "Arrearage")),
    Case("DashScope, recalled", 403, error("The free tier of the model has been exhausted.", "AllocationQuota.FreeTierOnly")),
    Case("DashScope, recalled", 429, error("Free allocated quota exceeded.", "Throttling.AllocationQuota")),
    Case("DashScope, recalled", 429, error("week allocated quota exceeded.", "throttling")),
    Case("Kimi, seen", 429, error("Your account o is suspended due to insufficient balance", type="exceeded_current_quota_error")),
    Case("Kimi, recalled", 429, error("Your account o request reached organization TPD rate limit, current: 1500012, limit: 1500000", type="rate_limit_reached_error")),
    Case("Kimi, recalled", 403, error("You've reached your usage limit for this billing cycle.", type="access_terminated_error")),
    Case("Zhipu, seen", 429, error("您的账户已欠费，请充值后重试。", "1113")),
    Case("Zhipu, seen", 429, anthropic("1113", "Insufficient balance or no resource package. Please recharge.")),
    Case("Zhipu, seen", 429, error("Usage limit reached for 5 hour. Your limit will reset at 2100-01-01 08:00:00", "1308"), THEN),
    Case("Zhipu, seen", 429, error("已达到 5 小时的使用上限。您的限额将在 2100-01-01 08:00:00 重置。", "1308"), THEN),
    Case("Zhipu, seen", 429, error("Your GLM Coding Plan package has expired and is temporarily unavailable.", "1309")),
    Case("MiniMax, seen", 200, minimax(1008, "insufficient balance")),
    Case("MiniMax, seen", 200, minimax(2056, "usage limit exceeded (2056)")),
    Case("MiniMax, seen", 429, anthropic("rate_limit_error", "usage limit exceeded (2056)")),
    Case("MiniMax, recalled", 500, anthropic("api_error", "insufficient balance (1008)")),
    Case("xAI, seen", 403, {"code": "permission-denied", "error": "Your team t has either used all available credits or reached its monthly spending limit."}),
    Case("xAI, seen", 429, {"code": "subscription:free-usage-exhausted", "error": "You've used all the included free usage for model m for now."}),
    Case("Groq, recalled", 429, error(f"{GROQ}tokens per day (TPD): Limit 100000. Please try again in 7h12m3.5s.{UPSELL}", "rate_limit_exceeded"), 25923.5),
    Case("Cerebras, seen", 402, {"message": "Payment required to access this resource.", "code": "payment_required"}),
    Case("OpenRouter, recalled", 403, error("Key limit exceeded (daily limit)", 403)),
    Case("OpenRouter, recalled", 403, error("Key limit exceeded (total limit)", 403)),
    Case("OpenRouter, seen", 200, error("This request requires more credits, or fewer max_tokens.", 402)),
    Case("OpenRouter, seen", 429, error("Rate limit exceeded: free-models-per-day.", 429, metadata={"headers": {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4102444800000"}}), THEN),
    Case("OpenRouter, Pydantic AI", 429, routed(429, google(429, SPENT, EXCEEDED, over("PerDay"), retry("900s"))), 900),
    Case("Azure, recalled", 429, error(f"{AZURE}Please retry after 86400 seconds.", "429"), 86400),
    Case("Azure, recalled", 403, {"statusCode": 403, "message": "Out of call volume quota. Quota will be replenished in 06:00:30."}, 21630),
    Case("Ollama, recalled", 429, {"error": "you've reached your hourly usage limit, please wait or upgrade to continue"}),
    Case("LiteLLM, LiteLLM", 400, error("Budget has been exceeded! Current cost: 10.5, Max budget: 10.0", "400", "budget_exceeded")),
    Case("LiteLLM, LiteLLM", 401, error("Authentication Error, ExceededBudget: User=u over budget.", "401", "auth_error")),
    Case("LiteLLM, LiteLLM", 429, error("No deployments available - crossed budget", "429")),
    Case("new-api, seen", 403, error("预扣费额度失败, 用户剩余额度: ¥0.23, 需要预扣费额度: ¥0.29")),
    Case("new-api, seen", 403, error("用户额度不足, 剩余额度: ¥0.000000")),
    Case("new-api, seen", 403, error("token quota is not enough, token remain quota: 1, need quota: 2")),
    Case("one-api, recalled", 401, error("该令牌额度已用尽", type="one_api_error")),
    Case("Volcengine, recalled", 429, error("You have exceeded the 5-hour usage quota. It will reset at 2100-01-01 08:00:00 +0800 CST.", "AccountQuotaExceeded"), THEN),
    Case("SiliconFlow, recalled", 403, {"code": 30001, "message": "Sorry, your account balance is insufficient"}),
]

OUTAGE = [
    Case("OpenAI, recalled", 429, error("Rate limit reached on tokens per min (TPM): Limit 30000. Please try again in 250ms.", "rate_limit_exceeded"), 0.25),
    Case("OpenAI, recalled", 429, error("Rate limit reached.", "rate_limit_exceeded"), 7.5, WINDOWS),
    Case("OpenAI, recalled", 500, error("The server had an error.", type="server_error"), None, WINDOWS),
    Case("OpenAI, Pydantic AI", 200, {"type": "error", "code": "server_is_overloaded", "message": "Try later."}),
    Case("OpenAI, Pydantic AI", 200, failed("server_error", "An error occurred.")),
    Case("OpenAI, recalled", 200, {"object": "response", "status": "failed", "error": None}),
    Case("Anthropic, seen", 529, anthropic("overloaded_error", "Overloaded")),
    Case("Anthropic, recalled", 429, anthropic("rate_limit_error", "This request would exceed the rate limit of 20,000 input tokens per minute. Reduce the prompt length."), 12, {"Retry-After": "12"}),
    Case("Gemini, seen", 429, [google(429, SPENT, EXCEEDED, over("PerMinute"), retry("14s"))], 14),
    Case("Gemini, seen", 429, google(429, SPENT, EXCEEDED, over("PerMinute"))),
    Case("Gemini, seen", 429, google(429, SPENT, "Resource has been exhausted (e.g. check quota).")),
    Case("Vertex, seen", 429, google(429, SPENT, "Quota exceeded for aiplatform.googleapis.com/generate_content_requests_per_minute_per_project_per_base_model. Please submit a quota increase request.")),
    Case("Bedrock, seen", 429, bedrock("ThrottlingException", "Too many tokens, please wait before trying again.")),
    Case("Bedrock, Pydantic AI", 424, bedrock("ModelErrorException", "The request failed.")),
    Case("DashScope, docs", 429, error("Allocated quota exceeded, please increase your quota limit.", "Throttling.AllocationQuota")),
    Case("DashScope, docs", 429, error("Requests rate limit exceeded, please try again later.", "Throttling.RateQuota")),
    Case("DashScope, seen", 429, error(f"{EXCEEDED} For details, see: https://help.aliyun.com/zh/model-studio/error-code#token-limit", "insufficient_quota")),
    Case("Kimi, recalled", 429, error("Your account o request reached organization max RPM: 3, please try again after 1 seconds", type="rate_limit_reached_error"), 1),
    Case("Zhipu, seen", 200, error("该模型当前访问量过大，请您稍后再试", "1305")),
    Case("Zhipu, seen", 429, error("您的账户已达到速率限制，请您控制请求频率", "1302")),
    Case("MiniMax, seen", 200, minimax(1002, "rate limit")),
    Case("MiniMax, seen", 200, minimax(1039, "token limit")),
    Case("MiniMax, seen", 400, error("rate limit exceeded (2062)")),
    Case("Groq, recalled", 429, error(f"{GROQ}tokens per minute (TPM): Limit 6000. Please try again in 7.66s.{UPSELL}", "rate_limit_exceeded"), 7.66),
    Case("Groq, recalled", 498, error("Flex tier capacity exceeded.", "capacity_exceeded")),
    Case("Cerebras, seen", 429, {"message": "Tokens per minute limit exceeded - too many tokens processed.", "code": "token_quota_exceeded"}),
    Case("Mistral, seen", 429, flat("Requests rate limit exceeded", "1300", "rate_limited")),
    Case("Mistral, LiteLLM", 429, flat("Service tier capacity exceeded for this model.", "3505")),
    Case("OpenRouter, recalled", 429, routed(429, "m is temporarily rate-limited upstream. Please retry shortly.")),
    Case("Azure, recalled", 429, error(f"{AZURE}Please go here: https://aka.ms/oai/quotaincrease", "429"), 1.5, {"retry-after-ms": "1500", "retry-after": "2"}),
    Case("llama.cpp, recalled", 503, error("Loading model", 503, "unavailable_error")),
    Case("Ollama, recalled", 503, {"error": "server busy, please try again. maximum pending requests exceeded"}),
    Case("LiteLLM, LiteLLM", 429, error("No deployments available for selected model, Try again in 5 seconds.", "429"), 5),
    Case("one-api, seen", 429, error("当前分组上游负载已饱和，请稍后再试")),
    Case("new-api, recalled", 503, error("分组 default 下模型 m 无可用渠道", "model_not_found")),
    Case("Envoy, recalled", 503, "upstream connect error or disconnect/reset before headers"),
]

TOO_LONG = [
    Case("OpenAI, seen", 200, failed("context_length_exceeded", "Your input exceeds the context window of this model.")),
    Case("OpenAI, LiteLLM", 400, error("Input tokens exceed the configured limit of 272000 tokens.")),
    Case("OpenAI, recalled", 429, error("Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 45000.", "rate_limit_exceeded")),
    Case("Anthropic, seen", 400, TOO_LONG_FOR_CLAUDE),
    Case("Anthropic, seen", 400, anthropic(INVALID, "input length and `max_tokens` exceed context limit: 187254 + 20000 > 204798")),
    Case("Gemini, seen", 400, [google(400, "INVALID_ARGUMENT", "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).")]),
    Case("Bedrock, seen", 400, bedrock("ValidationException", "Input is too long for requested model.")),
    Case("Bedrock, LiteLLM", 400, {"message": "Too many input tokens. Max input tokens: 8192"}),
    Case("DashScope, recalled", 400, error("<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]", "invalid_parameter_error")),
    Case("Kimi, seen", 400, error("Invalid request: Your request exceeded model token limit: 262144 (requested: 269030)", type=INVALID)),
    Case("Zhipu, seen", 400, error("Prompt 超长", "1261")),
    Case("Zhipu, seen", 400, error("Prompt exceeds max length")),
    Case("MiniMax, seen", 200, minimax(2013, "invalid params, context window exceeds limit")),
    Case("xAI, seen", 400, {"code": "invalid-argument", "error": "This model's maximum prompt length is 131072 but the request contains 537812 tokens."}),
    Case("Groq, seen", 400, error("Please reduce the length of the messages or completion.")),
    Case("Groq, recalled", 413, error(f"Request too large for model `m` on tokens per minute (TPM): Limit 6000.{UPSELL}", "rate_limit_exceeded")),
    Case("Cerebras, LiteLLM", 400, {"message": "Current length is 9000 while limit is 8192"}),
    Case("Mistral, seen", 400, flat("Prompt contains 300000 tokens, too large for model with 131072 maximum context length")),
    Case("OpenRouter, Pydantic AI", 400, routed(400, TOO_LONG_FOR_CLAUDE)),
    Case("OpenRouter, seen", 400, routed(400, "Input length 300000 exceeds the maximum allowed input length of 262144 tokens.")),
    Case("vLLM, seen", 400, flat("This model's maximum context length is 32768 tokens. However, you requested 40000 tokens.")),
    Case("vLLM, recalled", 400, flat("The decoder prompt (length 5000) is longer than the maximum model length of 4096.")),
    Case("SGLang, LiteLLM", 200, flat("The input (131073 tokens) is longer than the model's context length (131072 tokens).")),
    Case("llama.cpp, seen", 400, error("the request exceeds the available context size, try increasing it", 400)),
    Case("llama.cpp, recalled", 500, error("Context size has been exceeded.", 500, "server_error")),
    Case("Ollama, seen", 500, {"error": "prompt too long; exceeded max context length by 1200 tokens"}),
    Case("LM Studio, seen", 400, {"error": "The number of tokens to keep from the initial prompt is greater than the context length."}),
    Case("LiteLLM, seen", 400, error("litellm.ContextWindowExceededError: No models are large enough for this call.")),
    Case("LiteLLM, LiteLLM", 400, error(f"litellm.BadRequestError: AnthropicException - {json.dumps(TOO_LONG_FOR_CLAUDE)}\n\nLiteLLM: m")),
    Case("nginx, recalled", 413, "<html><title>413 Request Entity Too Large</title></html>"),
]

FILTERED = [
    Case("OpenAI, LiteLLM", 400, error("Invalid prompt: your prompt was flagged as potentially violating our usage policy.", "invalid_prompt")),
    Case("OpenAI, LiteLLM", 400, error("Your request was rejected as a result of our safety system.")),
    Case("Anthropic, LiteLLM", 400, anthropic(INVALID, "Output blocked by content filtering policy")),
    Case("Azure, LiteLLM", 400, error("The response was filtered.", innererror={"code": "ResponsibleAIPolicyViolation"})),
    Case("DeepSeek, seen", 400, error("Content Exists Risk", INVALID)),
    Case("DashScope, docs", 400, {"code": "DataInspectionFailed", "message": "Input or output data may contain inappropriate content."}),
    Case("Kimi, seen", 400, error("The request was rejected because it was considered high risk")),
    Case("Zhipu, seen", 400, error("系统检测到输入或生成内容可能包含不安全或敏感内容", "1301")),
    Case("MiniMax, seen", 200, minimax(1026, "sensitive input")),
    Case("MiniMax, recalled", 500, anthropic("api_error", "input new_sensitive (1026)")),
    Case("xAI, recalled", 403, {"code": "permission-denied", "error": "Content violates usage guidelines."}),
    Case("OpenRouter, recalled", 403, error('m requires moderation on OpenAI. Your input was flagged for "violence".', 403, metadata={"reasons": ["violence"], "flagged_input": "my credit balance"})),
]

BAD_KEY = [
    Case("Anthropic, seen", 200, anthropic("authentication_error", "invalid x-api-key")),
    Case("Gemini, Pydantic AI", 400, [google(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"})]),
    Case("Gemini, LiteLLM", 400, google(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")),
    Case("Bedrock, LiteLLM", 403, {"message": "The security token included in the request is invalid."}),
    Case("Zhipu, seen", 401, error("Header 中未收到 Authentication 参数，无法进行身份验证", "1001")),
    Case("MiniMax, seen", 200, minimax(1004, "login fail")),
    Case("xAI, recalled", 400, {"code": "invalid-argument", "error": "Incorrect API key provided: xa***yz."}),
]

NO_MODEL = [
    Case("OpenAI, seen", 404, error("The model `m` does not exist or you do not have access to it.", "model_not_found")),
    Case("Anthropic, recalled", 404, anthropic("not_found_error", "model: m")),
    Case("Gemini, recalled", 404, [google(404, "NOT_FOUND", "models/m is not found for API version v1beta")]),
    Case("Bedrock, Pydantic AI", 400, bedrock("ValidationException", "The provided model identifier is invalid.")),
    Case("Azure, LiteLLM", 404, error("The API deployment for this resource does not exist.", "DeploymentNotFound")),
    Case("DeepSeek, recalled", 400, error("Model Not Exist", INVALID)),
    Case("Zhipu, seen", 400, error("模型不存在，请检查模型代码", "1211")),
    Case("MiniMax, recalled", 200, minimax(2013, "invalid params, unknown model 'm'")),
    Case("Groq, recalled", 400, error("The model `m` has been decommissioned.", "model_decommissioned")),
    Case("Mistral, recalled", 400, flat("Invalid model: m", "1500", "invalid_model")),
    Case("OpenRouter, recalled", 400, error("m is not a valid model ID", 400)),
    Case("OpenRouter, recalled", 404, error("No endpoints found for m.", 404)),
]

OTHER = [
    Case("OpenAI, LiteLLM", 400, error("Invalid 'user': string too long.", "string_above_max_length")),
    Case("OpenAI, recalled", 400, error("Invalid schema for function 'set_spending_limit': array schema missing items.")),
    Case("OpenAI, recalled", 400, error("max_tokens is too large: 99999. This model supports at most 16384 completion tokens.")),
    Case("OpenAI, recalled", 200, failed("invalid_image", "The image could not be read.")),
    Case("Anthropic, recalled", 400, anthropic(INVALID, "`max_tokens` must be greater than `thinking.budget_tokens`.")),
    Case("Gemini, Pydantic AI", 400, google(400, "FAILED_PRECONDITION", "User location is not supported for the API use.")),
    Case("Bedrock, seen", 403, bedrock("AccessDeniedException", "You don't have access to the model with the specified model ID.")),
    Case("DashScope, recalled", 400, error("Range of max_tokens should be [1, 8192]", "invalid_parameter_error")),
    Case("MiniMax, recalled", 200, minimax(2013, "invalid params, tool result's tool id not found")),
    Case("Mistral, recalled", 422, flat({"detail": [{"loc": ["body", "user"], "msg": "Extra inputs are not permitted", "input": "out of credit"}]}, None, INVALID)),
    Case("OpenRouter, recalled", 404, error("No endpoints found that support tool use.", 404)),
    Case("vLLM, recalled", 400, flat("[{'type': 'string_type', 'msg': 'Input should be a valid string', 'input': 'my daily limit is exceeded'}]")),
    Case("Ollama, recalled", 400, error("registry.ollama.ai/library/m does not support tools", type="api_error")),
]
# fmt: on
