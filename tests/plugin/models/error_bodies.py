# ruff: noqa: E501
"""Providers' errors, under the kind that each is.

The first field names the provider, and where the code or wording is from. Ids and amounts are
changed, and where a source gives only the wording, it stands in that provider's usual envelope.
Some messages are shortened. Where an error repeats the user's input, that input is made up.

- "docs": the maker's list of errors.
- "SDK": a code in the maker's Python package.
- "owner/repository#1": that issue on GitHub.
- "seen": quoted in a public bug report or test.
- "quoted": in the logs, notes or tests of public repositories; search GitHub's code for the wording.
  This is second hand, and weaker than an issue.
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
AZURE_MORE = "Please go here: https://aka.ms/oai/quotaincrease if you would like to further increase the default rate limit."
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
    Case("OpenAI, quoted", 429, error("Rate limit reached for m in organization o on requests per day (RPD): Limit 2000, Used 2000, Requested 1. Please try again in 43.2s.", "rate_limit_exceeded"), 43.2),
    Case("Anthropic, anthropics/claude-code#4684", 400, anthropic(INVALID, "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade or purchase credits.")),
    Case("Anthropic, quoted", 400, anthropic(INVALID, "You have reached your specified API usage limits. You will regain access on 2100-01-01 at 00:00 UTC."), THEN),
    Case("Anthropic, quoted", 429, anthropic("rate_limit_error", "This request would exceed your account's rate limit. Please try again later."), THEN, {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": "4102444800"}),
    Case("Gemini, seen", 429, [google(429, SPENT, EXCEEDED, over("PerMinute", "PerDay"), retry("47s"))], 47),
    Case("Gemini, seen", 429, google(429, SPENT, f"{EXCEEDED}\n* Quota exceeded for metric: free_tier_requests, limit: 0, model: m\nPlease retry in 45.5s."), 45.5),
    Case("Gemini, seen", 429, error(json.dumps(google(429, SPENT, EXCEEDED, over("PerDay"), retry("30000s")), indent=2)), 30000),
    Case("Gemini, Pydantic AI", 400, google(400, "FAILED_PRECONDITION", "Gemini API free tier is not available in your country. Please enable billing on your project.")),
    Case("Gemini, quoted", 429, google(429, SPENT, "Your prepayment credits are depleted. Please go to AI Studio at https://ai.studio/projects to manage your project and billing.")),
    Case("Bedrock, Pydantic AI", 400, bedrock("ServiceQuotaExceededException", "")),
    Case("Bedrock, minorun365/agent-book#29", 429, bedrock("ThrottlingException", "Too many tokens per day, please wait before trying again.")),
    Case("DeepSeek, quoted", 402, error("Insufficient Balance", INVALID, "unknown_error")),
    Case("DashScope, docs", 400, error("Access denied, please make sure your account is in good standing.", "Arrearage")),
    Case("DashScope, quoted", 403, error("The free tier of the model has been exhausted.", "AllocationQuota.FreeTierOnly")),
    Case("DashScope, QwenLM/qwen-code#1742", 429, error("Free allocated quota exceeded.")),
    Case("DashScope, quoted", 429, error("week allocated quota exceeded.", "throttling")),
    Case("Kimi, seen", 429, error("Your account o is suspended due to insufficient balance", type="exceeded_current_quota_error")),
    Case("Kimi, MoonshotAI/kimi-cli#1599", 429, error("Your account o request reached organization TPD rate limit, current: 1500012, limit: 1500000", type="rate_limit_reached_error")),
    Case("Kimi, quoted", 403, error("You've reached your usage limit for this billing cycle. Your quota will be refreshed in the next cycle.", type="access_terminated_error")),
    Case("Zhipu, seen", 429, error("您的账户已欠费，请充值后重试。", "1113")),
    Case("Zhipu, seen", 429, anthropic("1113", "Insufficient balance or no resource package. Please recharge.")),
    Case("Zhipu, seen", 429, error("Usage limit reached for 5 hour. Your limit will reset at 2100-01-01 08:00:00", "1308"), THEN),
    Case("Zhipu, seen", 429, error("已达到 5 小时的使用上限。您的限额将在 2100-01-01 08:00:00 重置。", "1308"), THEN),
    Case("Zhipu, seen", 429, error("Your GLM Coding Plan package has expired and is temporarily unavailable.", "1309")),
    Case("MiniMax, seen", 200, minimax(1008, "insufficient balance")),
    Case("MiniMax, seen", 200, minimax(2056, "usage limit exceeded (2056)")),
    Case("MiniMax, seen", 429, anthropic("rate_limit_error", "usage limit exceeded (2056)")),
    Case("MiniMax, quoted", 500, anthropic("api_error", "insufficient balance (1008)")),
    Case("xAI, seen", 403, {"code": "permission-denied", "error": "Your team t has either used all available credits or reached its monthly spending limit."}),
    Case("xAI, seen", 429, {"code": "subscription:free-usage-exhausted", "error": "You've used all the included free usage for model m for now."}),
    Case("Groq, continuedev/continue#10920", 429, error(f"{GROQ}tokens per day (TPD): Limit 100000, Used 97050, Requested 3619. Please try again in 9m38.016s.{UPSELL}", "rate_limit_exceeded"), 578.016),
    Case("Cerebras, seen", 402, {"message": "Payment required to access this resource.", "code": "payment_required"}),
    Case("OpenRouter, quoted", 403, error("Key limit exceeded (daily limit). Manage it using https://openrouter.ai/settings/keys", 403)),
    Case("OpenRouter, MCPJam/inspector#1287", 403, error("Key limit exceeded (total limit). Manage it using https://openrouter.ai/settings/keys", 403)),
    Case("OpenRouter, seen", 200, error("This request requires more credits, or fewer max_tokens.", 402)),
    Case("OpenRouter, seen", 429, error("Rate limit exceeded: free-models-per-day.", 429, metadata={"headers": {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4102444800000"}}), THEN),
    Case("OpenRouter, Pydantic AI", 429, routed(429, google(429, SPENT, EXCEEDED, over("PerDay"), retry("900s"))), 900),
    Case("Azure, vanderschaarlab/climb#1", 429, error(f"{AZURE}Please retry after 86400 seconds. {AZURE_MORE}", "429"), 86400),
    Case("Azure, quoted", 403, {"statusCode": 403, "message": "Out of call volume quota. Quota will be replenished in 06:00:30."}, 21630),
    Case("Ollama, quoted", 429, {"error": "you've reached your hourly usage limit"}),
    Case("LiteLLM, LiteLLM", 400, error("Budget has been exceeded! Current cost: 10.5, Max budget: 10.0", "400", "budget_exceeded")),
    Case("LiteLLM, LiteLLM", 401, error("Authentication Error, ExceededBudget: User=u over budget.", "401", "auth_error")),
    Case("LiteLLM, LiteLLM", 429, error("No deployments available - crossed budget", "429")),
    Case("new-api, seen", 403, error("预扣费额度失败, 用户剩余额度: ¥0.23, 需要预扣费额度: ¥0.29")),
    Case("new-api, seen", 403, error("用户额度不足, 剩余额度: ¥0.000000")),
    Case("new-api, seen", 403, error("token quota is not enough, token remain quota: 1, need quota: 2")),
    Case("one-api, quoted", 401, error("该令牌额度已用尽", type="one_api_error")),
    Case("Volcengine, quoted", 429, error("You have exceeded the 5-hour usage quota. It will reset at 2100-01-01 08:00:00 +0800 CST. We recommend upgrading your plan for more quota, or waiting for the reset.", "AccountQuotaExceeded"), THEN),
    Case("SiliconFlow, quoted", 403, {"code": 30001, "message": "Sorry, your account balance is insufficient"}),
    Case("Gemini, quoted", 402, google(402, SPENT, "Your prepayment credits are depleted.")),
    Case("Gemini, quoted", 429, google(429, SPENT, "Your project has exceeded its monthly spending cap. Please go to AI Studio at https://ai.studio/spend to manage your project spend cap.")),
    Case("DashScope, quoted", 429, error("hour allocated quota exceeded")),
    Case("DashScope, quoted", 429, error("month allocated quota exceeded")),
    Case("Kimi, quoted", 403, anthropic("permission_error", "You've reached your 5-hour usage limit. Your quota will reset when the current 5-hour window ends.")),
    Case("MiniMax, quoted", 402, anthropic("insufficient_balance_error", "insufficient balance (1008)")),
    Case("OpenRouter, gptme/gptme#1449", 403, error("Key limit exceeded (monthly limit). Manage it using https://openrouter.ai/settings/keys", 403)),
    Case("Azure, quoted", 403, {"statusCode": 403, "message": "Out of call volume quota. Quota will be replenished in 2.12 days."}, 183168),
    Case("LiteLLM, jasonacox/TinyLLM#17", 429, error(f"litellm.RateLimitError: AzureException RateLimitError - Error code: 429 - {error(f'{AZURE}Please retry after 86400 seconds.', '429')}", "429", "throttling_error"), 86400),
]

OUTAGE = [
    Case("OpenAI, BuilderIO/micro-agent#86", 429, error("Rate limit reached for m in organization o on tokens per min (TPM): Limit 30000, Used 29937, Requested 385. Please try again in 644ms.", "rate_limit_exceeded"), 0.644),
    Case("OpenAI, recalled", 429, error("Rate limit reached.", "rate_limit_exceeded"), 7.5, WINDOWS),
    Case("OpenAI, quoted", 500, error("The server had an error while processing your request. Sorry about that!", type="server_error"), None, WINDOWS),
    Case("OpenAI, Pydantic AI", 200, {"type": "error", "code": "server_is_overloaded", "message": "Try later."}),
    Case("OpenAI, Pydantic AI", 200, failed("server_error", "An error occurred.")),
    Case("OpenAI, recalled", 200, {"object": "response", "status": "failed", "error": None}),
    Case("Anthropic, seen", 529, anthropic("overloaded_error", "Overloaded")),
    Case("Anthropic, quoted", 429, anthropic("rate_limit_error", "This request would exceed the rate limit for your organization (o) of 20,000 input tokens per minute. You can see the response headers for current usage. Please reduce the prompt length or the maximum tokens requested, or try again later."), 12, {"Retry-After": "12"}),
    Case("Gemini, seen", 429, [google(429, SPENT, EXCEEDED, over("PerMinute"), retry("14s"))], 14),
    Case("Gemini, seen", 429, google(429, SPENT, EXCEEDED, over("PerMinute"))),
    Case("Gemini, seen", 429, google(429, SPENT, "Resource has been exhausted (e.g. check quota).")),
    Case("Vertex, seen", 429, google(429, SPENT, "Quota exceeded for aiplatform.googleapis.com/generate_content_requests_per_minute_per_project_per_base_model. Please submit a quota increase request.")),
    Case("Bedrock, seen", 429, bedrock("ThrottlingException", "Too many tokens, please wait before trying again.")),
    Case("Bedrock, Pydantic AI", 424, bedrock("ModelErrorException", "The request failed.")),
    Case("DashScope, docs", 429, error("Allocated quota exceeded, please increase your quota limit.", "Throttling.AllocationQuota")),
    Case("DashScope, docs", 429, error("Requests rate limit exceeded, please try again later.", "Throttling.RateQuota")),
    Case("DashScope, seen", 429, error(f"{EXCEEDED} For details, see: https://help.aliyun.com/zh/model-studio/error-code#token-limit", "insufficient_quota")),
    Case("Kimi, MoonshotAI/kimi-cli#1599", 429, error("Your account o request reached organization max RPM: 3, please try again after 1 seconds", type="rate_limit_reached_error"), 1),
    Case("Zhipu, seen", 200, error("该模型当前访问量过大，请您稍后再试", "1305")),
    Case("Zhipu, seen", 429, error("您的账户已达到速率限制，请您控制请求频率", "1302")),
    Case("MiniMax, seen", 200, minimax(1002, "rate limit")),
    Case("MiniMax, seen", 200, minimax(1039, "token limit")),
    Case("MiniMax, seen", 400, error("rate limit exceeded (2062)")),
    Case("Groq, ago19800/HomeMind#29", 429, error(f"{GROQ}tokens per minute (TPM): Limit 12000, Used 4437, Requested 9854. Please try again in 11.455s.{UPSELL}", "rate_limit_exceeded"), 11.455),
    Case("Groq, docs", 498, error("", "capacity_exceeded")),
    Case("Cerebras, seen", 429, {"message": "Tokens per minute limit exceeded - too many tokens processed.", "code": "token_quota_exceeded"}),
    Case("Mistral, seen", 429, flat("Requests rate limit exceeded", "1300", "rate_limited")),
    Case("Mistral, LiteLLM", 429, flat("Service tier capacity exceeded for this model.", "3505")),
    Case("OpenRouter, quoted", 429, routed(429, "m is temporarily rate-limited upstream. Please retry shortly, or add your own key to accumulate your rate limits: https://openrouter.ai/settings/integrations")),
    Case("Azure, recalled", 429, error(f"{AZURE}Please go here: https://aka.ms/oai/quotaincrease", "429"), 1.5, {"retry-after-ms": "1500", "retry-after": "2"}),
    Case("llama.cpp, quoted", 503, error("Loading model", 503, "unavailable_error")),
    Case("Ollama, quoted", 503, {"error": "server busy, please try again.  maximum pending requests exceeded"}),
    Case("LiteLLM, LiteLLM", 429, error("No deployments available for selected model, Try again in 5 seconds.", "429"), 5),
    Case("one-api, seen", 429, error("当前分组上游负载已饱和，请稍后再试")),
    Case("new-api, quoted", 503, error("分组 default 下模型 m 无可用渠道（distributor）", "model_not_found", "new_api_error")),
    Case("Envoy, quoted", 503, "upstream connect error or disconnect/reset before headers. reset reason: connection termination"),
    Case("Azure, microsoft/sample-app-aoai-chatGPT#406", 429, error(f"{AZURE}Please retry after 9 seconds. {AZURE_MORE}", "429"), 9),
    Case("DashScope, quoted", 429, error("concurrency allocated quota exceeded")),
    Case("Kimi, LLM-Red-Team/kimi-cc#41", 429, error("Your account o request reached project TPM rate limit, current: 1410, limit: 100", type="rate_limit_reached_error")),
    Case("Kimi, MoonshotAI/kimi-cli#901", 429, error("We're receiving too many requests at the moment. Please wait a moment and try again.", type="rate_limit_reached_error")),
    Case("Kimi, earendil-works/pi#3494", 429, anthropic("rate_limit_error", "The engine is currently overloaded, please try again later")),
]

TOO_LONG = [
    Case("OpenAI, seen", 200, failed("context_length_exceeded", "Your input exceeds the context window of this model.")),
    Case("OpenAI, LiteLLM", 400, error("Input tokens exceed the configured limit of 272000 tokens.")),
    Case("OpenAI, TheR1D/shell_gpt#653", 429, error("Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 31538. The input or output tokens must be reduced in order to run successfully.", "rate_limit_exceeded")),
    Case("Anthropic, seen", 400, TOO_LONG_FOR_CLAUDE),
    Case("Anthropic, seen", 400, anthropic(INVALID, "input length and `max_tokens` exceed context limit: 187254 + 20000 > 204798")),
    Case("Gemini, seen", 400, [google(400, "INVALID_ARGUMENT", "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).")]),
    Case("Bedrock, seen", 400, bedrock("ValidationException", "Input is too long for requested model.")),
    Case("Bedrock, LiteLLM", 400, {"message": "Too many input tokens. Max input tokens: 8192"}),
    Case("DashScope, quoted", 400, error("<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]", "invalid_parameter_error")),
    Case("Kimi, seen", 400, error("Invalid request: Your request exceeded model token limit: 262144 (requested: 269030)", type=INVALID)),
    Case("Zhipu, seen", 400, error("Prompt 超长", "1261")),
    Case("Zhipu, seen", 400, error("Prompt exceeds max length")),
    Case("MiniMax, seen", 200, minimax(2013, "invalid params, context window exceeds limit")),
    Case("xAI, seen", 400, {"code": "invalid-argument", "error": "This model's maximum prompt length is 131072 but the request contains 537812 tokens."}),
    Case("Groq, seen", 400, error("Please reduce the length of the messages or completion.")),
    Case("Groq, HunorLaczko/ha-groq-cloud-api#27", 413, error(f"Request too large for model `m` in organization `o` service tier `on_demand` on tokens per minute (TPM): Limit 6000, Requested 12328, please reduce your message size and try again.{UPSELL}", "rate_limit_exceeded")),
    Case("Cerebras, LiteLLM", 400, {"message": "Current length is 9000 while limit is 8192"}),
    Case("Mistral, seen", 400, flat("Prompt contains 300000 tokens, too large for model with 131072 maximum context length")),
    Case("OpenRouter, Pydantic AI", 400, routed(400, TOO_LONG_FOR_CLAUDE)),
    Case("OpenRouter, seen", 400, routed(400, "Input length 300000 exceeds the maximum allowed input length of 262144 tokens.")),
    Case("vLLM, seen", 400, flat("This model's maximum context length is 32768 tokens. However, you requested 40000 tokens.")),
    Case("vLLM, quoted", 400, flat("The decoder prompt (length 5000) is longer than the maximum model length of 4096.")),
    Case("SGLang, LiteLLM", 200, flat("The input (131073 tokens) is longer than the model's context length (131072 tokens).")),
    Case("llama.cpp, seen", 400, error("the request exceeds the available context size, try increasing it", 400)),
    Case("llama.cpp, quoted", 500, error("Context size has been exceeded.", 500, "server_error")),
    Case("Ollama, seen", 500, {"error": "prompt too long; exceeded max context length by 1200 tokens"}),
    Case("LM Studio, seen", 400, {"error": "The number of tokens to keep from the initial prompt is greater than the context length."}),
    Case("LiteLLM, seen", 400, error("litellm.ContextWindowExceededError: No models are large enough for this call.")),
    Case("LiteLLM, LiteLLM", 400, error(f"litellm.BadRequestError: AnthropicException - {json.dumps(TOO_LONG_FOR_CLAUDE)}\n\nLiteLLM: m")),
    Case("nginx, quoted", 413, "<html><head><title>413 Request Entity Too Large</title></head><body><center>nginx</center></body></html>"),
    Case("Kimi, quoted", 400, error("Input token length too long", type=INVALID)),
    Case("Kimi, quoted", 400, error("prompt tokens + max_tokens exceeds the model specification", type=INVALID)),
    Case("OpenRouter, quoted", 400, error("This endpoint's maximum context length is 262144 tokens. However, you requested about 504212 tokens", 400)),
    Case("OpenRouter, quoted", 400, error("The combined input and output tokens exceed the model's context window.", 400, metadata={"error_type": "context_length_exceeded"})),
    Case("LM Studio, quoted", 400, {"error": "Trying to keep the first 5210 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens, which is not enough."}),
    Case("TGI, quoted", 422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193. Given: 8000 `inputs` tokens and 1024 `max_new_tokens`", "error_type": "validation"}),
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
    Case("MiniMax, quoted", 500, anthropic("api_error", "input new_sensitive (1026)")),
    Case("xAI, quoted", 403, {"code": "permission-denied", "error": "Content violates usage guidelines."}),
    Case("OpenRouter, quoted", 403, error('m requires moderation on OpenAI. Your input was flagged for "violence".', 403, metadata={"reasons": ["violence"], "flagged_input": "my credit balance"})),
    Case("OpenAI, SDK", 200, failed("image_content_policy_violation", "")),
    Case("OpenAI, SDK", 200, failed("misalignment_policy_violation", "")),
    Case("MiniMax, quoted", 422, anthropic("unprocessable_entity_error", "input new_sensitive (1026)")),
]

BAD_KEY = [
    Case("Anthropic, seen", 200, anthropic("authentication_error", "invalid x-api-key")),
    Case("Gemini, Pydantic AI", 400, [google(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"})]),
    Case("Gemini, LiteLLM", 400, google(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")),
    Case("Bedrock, LiteLLM", 403, {"message": "The security token included in the request is invalid."}),
    Case("Zhipu, seen", 401, error("Header 中未收到 Authentication 参数，无法进行身份验证", "1001")),
    Case("MiniMax, seen", 200, minimax(1004, "login fail")),
    Case("xAI, quoted", 400, {"code": "invalid-argument", "error": "Incorrect API key provided. You can obtain an API key from https://console.x.ai."}),
]

NO_MODEL = [
    Case("OpenAI, seen", 404, error("The model `m` does not exist or you do not have access to it.", "model_not_found")),
    Case("Anthropic, quoted", 404, anthropic("not_found_error", "model: m")),
    Case("Gemini, quoted", 404, [google(404, "NOT_FOUND", "models/m is not found for API version v1beta, or is not supported for generateContent.")]),
    Case("Bedrock, Pydantic AI", 400, bedrock("ValidationException", "The provided model identifier is invalid.")),
    Case("Azure, LiteLLM", 404, error("The API deployment for this resource does not exist.", "DeploymentNotFound")),
    Case("DeepSeek, quoted", 400, error("Model Not Exist", type=INVALID)),
    Case("Zhipu, seen", 400, error("模型不存在，请检查模型代码", "1211")),
    Case("MiniMax, quoted", 400, error("invalid params, unknown model 'm' (2013)", type="bad_request_error")),
    Case("Groq, quoted", 400, error("The model `m` has been decommissioned and is no longer supported.", "model_decommissioned")),
    Case("Mistral, quoted", 400, flat("Invalid model: m", "1500", "invalid_model")),
    Case("OpenRouter, quoted", 400, error("m is not a valid model ID", 400)),
    Case("OpenRouter, quoted", 404, error("No endpoints found for m.", 404)),
]

OTHER = [
    Case("OpenAI, LiteLLM", 400, error("Invalid 'user': string too long.", "string_above_max_length")),
    Case("OpenAI, quoted", 400, error("Invalid schema for function 'set_spending_limit': In context=('properties', 'a'), array schema missing items.", "invalid_function_parameters")),
    Case("OpenAI, quoted", 400, error("max_tokens is too large: 99999. This model supports at most 16384 completion tokens, whereas you provided 99999.")),
    Case("OpenAI, SDK", 200, failed("invalid_image", "")),
    Case("Anthropic, quoted", 400, anthropic(INVALID, "`max_tokens` must be greater than `thinking.budget_tokens`.")),
    Case("Gemini, Pydantic AI", 400, google(400, "FAILED_PRECONDITION", "User location is not supported for the API use.")),
    Case("Bedrock, seen", 403, bedrock("AccessDeniedException", "You don't have access to the model with the specified model ID.")),
    Case("DashScope, quoted", 400, error("InternalError.Algo.InvalidParameter: Range of max_tokens should be [1, 8192]")),
    Case("MiniMax, quoted", 400, anthropic(INVALID, "invalid params, tool result's tool id(c) not found (2013)")),
    Case("Mistral, quoted", 422, flat({"detail": [{"loc": ["body", "user"], "msg": "Extra inputs are not permitted", "input": "out of credit"}]}, None, INVALID)),
    Case("OpenRouter, quoted", 404, error("No endpoints found that support tool use.", 404)),
    Case("vLLM, quoted", 400, flat("[{'type': 'string_type', 'msg': 'Input should be a valid string', 'input': 'my daily limit is exceeded'}]")),
    Case("Ollama, quoted", 400, error("registry.ollama.ai/library/m does not support tools", type="api_error")),
    Case("OpenAI, SDK", 200, failed("data_residency_mismatch", "")),
    Case("OpenAI, SDK", 200, failed("empty_image_file", "")),
    Case("OpenAI, SDK", 200, failed("failed_to_download_image", "")),
    Case("Anthropic, quoted", 400, anthropic(INVALID, "max_tokens: 128001 > 128000, which is the maximum allowed number of output tokens for m")),
    Case("Bedrock, RooCodeInc/Roo-Code#248", 400, bedrock("ValidationException", "The maximum tokens you requested exceed the model limit of 4096. Try again with a maximum tokens value lower than 4096.")),
    Case("Kimi, quoted", 403, error("Kimi For Coding is currently only available for Coding Agents such as Kimi CLI, Claude Code, Roo Code, Kilo Code, etc.", type="access_terminated_error")),
]
# fmt: on
