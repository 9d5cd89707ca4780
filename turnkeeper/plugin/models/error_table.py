"""What each provider's errors mean. The first row that fits decides.

The rows run from the surest sign to the least sure:

1. Codes and statuses that mean one thing, whoever sends them.
2. Words. Many servers have one code for every fault, and proxies replace codes and statuses.
3. What the status means when nothing says more.

To teach it an error, add the body to tests/plugin/models/error_bodies.py, and then a row here.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal


class Kind(Enum):
    QUOTA = auto()
    """A quota, budget or credit is spent, or a limit that counts by the hour or longer."""
    OUTAGE = auto()
    """The same request may well succeed in a moment."""
    TOO_LONG = auto()
    FILTERED = auto()
    BAD_KEY = auto()
    NO_MODEL = auto()
    NO_ROUTE = auto()
    OTHER = auto()


Pause = Literal["short", "long"]


@dataclass(frozen=True)
class Row:
    """It fits if every column that it fills does. Within a column, any one value is enough."""

    kind: Kind
    status: Collection[int] = ()
    codes: Sequence[str] = ()
    """An error's code, type, status or reason. Case and punctuation do not count."""
    words: Sequence[str] = ()
    """Patterns, for the message in lower case."""
    pause: Pause | None = None
    """How soon the provider says to come back."""

    def fits(self, status: int, codes: Collection[str], words: str, pause: Pause | None) -> bool:
        return (
            (not self.status or status in self.status)
            and (not self.pause or pause == self.pause)
            and (not self.codes or any(plain(code) in codes for code in self.codes))
            and (not self.words or any(re.search(pattern, words) for pattern in self.words))
        )


def plain(code: str) -> str:
    """DashScope alone spells one code `DataInspectionFailed` and `data_inspection_failed`."""
    return re.sub(r"[\W_]", "", code.lower())


CLIENT, SERVER = range(400, 500), range(500, 600)
NOT_429 = frozenset(range(400, 600)) - {429}

_NEAR = r"[^.。]{0,50}"  # in the same sentence
_SPENT = r"(exceed|exhaust|reach|deplet|used up|used all|spent|\bhit\b|r[au]n out|out of|crossed)"
_LIMIT = r"(limit|quota|allowance|allocation|usage|\bcap\b)"
_SHORT = r"((per[ _-]?|/ ?)(min|sec)|\b([rt]pm|[qrt]ps|qpm)\b|concurren|每分钟|每秒|分钟内|并发)"
_LONG = (
    r"((per[ _-]?|/ ?|\d[ -]|for (the|this) )(hour|day|week|month)\b|\b[rt]p[dh]\b|per_day"
    r"|\b(hourly|daily|weekly|monthly|today)\b|[今当每单][日天]|[每本][周月]|每小时)"
)

# fmt: off
TABLE = (
    # ---- 1. Codes and statuses ----

    # DashScope gives its limit on tokens per minute OpenAI's code and words for a spent quota.
    Row(Kind.OUTAGE, status=[429], words=["error-code#token-limit"]),
    Row(Kind.QUOTA, status=[402]),
    Row(Kind.QUOTA, codes=[
        "insufficient_quota", "usage_limit_reached", "usage_not_included",     # OpenAI
        "billing_hard_limit_reached", "billing_not_active", "credit_balance_exhausted",
        "organization_spend_limit_exceeded", "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "billing_error",                                                       # Anthropic
        "BILLING_DISABLED", "QUOTA_EXHAUSTED",                                 # Google
        "ServiceQuotaExceededException",                                       # Bedrock
        "Arrearage", "AllocationQuota.FreeTierOnly",                           # DashScope
        "PrepaidBillOverdue", "PostpaidBillOverdue",
        "exceeded_current_quota_error",                                        # Kimi
        "1113", "1304", *map(str, [*range(1308, 1312), *range(1313, 1322)]),   # Zhipu
        "minimax 1008", "minimax 2056",
        "AccountOverdueError", "AccountQuotaExceeded", "SetLimitExceeded",     # Volcengine
        "blocked_api_access",                                                  # Groq's spend limit
        "budget_exceeded",                                                     # LiteLLM
        "insufficient_user_quota", "pre_consume_token_quota_failed",           # one-api, new-api
    ]),
    Row(Kind.TOO_LONG, status=[413]),
    Row(Kind.TOO_LONG, codes=[
        "context_length_exceeded", "context_window_exceeded",                  # OpenAI, OpenRouter
        "request_too_large", "model_context_window_exceeded",                  # Anthropic
        "1261",                                                                # Zhipu
        "exceed_context_size_error",                                           # llama.cpp
        "model_max_prompt_tokens_exceeded", "tokens_limit_reached",            # GitHub
    ]),
    Row(Kind.FILTERED, codes=[
        "content_policy_violation", "moderation_blocked", "cyber_policy", "bio_policy",  # OpenAI
        "image_content_policy_violation", "misalignment_policy_violation",
        "content_filter", "ResponsibleAIPolicyViolation",                      # Azure, Kimi
        "data_inspection_failed",                                              # DashScope
        "1301",                                                                # Zhipu
        "minimax 1026", "minimax 1027",
        "SensitiveContentDetected", "InputTextSensitiveContentDetected",       # Volcengine
        "sensitive_words_detected", "prompt_blocked",                          # new-api
    ]),
    Row(Kind.BAD_KEY, codes=[
        "invalid_api_key",                                                     # OpenAI, DashScope
        "API_KEY_INVALID",                                                     # Google, in a 400
        "UnrecognizedClientException", "InvalidSignatureException",            # Bedrock, in a 403
        "ExpiredTokenException", "ExpiredToken",
        "minimax 1004", "minimax 2049",
    ]),
    # Not in a 5xx: new-api gives this code also while a model's upstreams are all down.
    Row(Kind.NO_MODEL, status=CLIENT, codes=[
        "model_not_found",                                                     # OpenAI, and most
        "DeploymentNotFound", "unknown_model",                                 # Azure
        "ResourceNotFoundException",                                           # Bedrock
        "1211",                                                                # Zhipu
        "model_decommissioned",                                                # Groq
        "invalid_model",                                                       # Mistral
        "key_model_access_denied", "team_model_access_denied",                 # LiteLLM
    ]),
    Row(Kind.OUTAGE, codes=[
        "ModelErrorException", "ModelStreamErrorException",                    # Bedrock, in a 424
        "MPAgreementBeingCreated",                                             # Bedrock, in a 403
        "capacity_exceeded",                                                   # Groq, in a 498
        "1302", "1303", "1305", "1312",                                        # Zhipu
    ]),

    # ---- 2. Words ----

    # These quote a tool's name and schema, which may hold any words.
    Row(Kind.OTHER, status=[400, 422], words=[
        "invalid schema|input_schema|function_declarations",
        r"\b(tool|function)( name| call)?:? ['\"`][\w.-]+['\"`]",
    ]),
    Row(Kind.FILTERED, codes=["invalid_prompt"], words=["safety reasons"]),    # OpenAI
    Row(Kind.TOO_LONG, words=[
        r"maximum context length",                                             # vLLM, and most
        # One request is over a whole minute's limit, so no wait would help.
        r"request too large for .* on tokens per",                             # OpenAI, Groq
    ]),
    Row(Kind.QUOTA, status=[429], pause="long"),
    # Gemini lists every limit that a request is over, and its own for a day may come last.
    Row(Kind.QUOTA, status=[429], words=[r"perday|limit: 0\b"]),
    Row(Kind.QUOTA, words=[
        r"(insufficient|not enough|no remaining|no more|out of|negative)[ _](\w+ )?"
        r"(balance|credit|funds)",
        rf"(balance|credits?|funds)\b{_NEAR}(insufficient|too low|not enough|{_SPENT}|expired)",
        rf"{_SPENT}(?!ed: ){_NEAR}\b(balance|credits?|funds)\b",
        r"in good standing|arrears|overdue|unpaid|non-?payment|payment required",
        r"(余额|餘額|积分|资源包).{0,6}(不足|用尽|用盡|用完|耗尽)|欠费|预扣费额度失败",
    ]),
    # Of several periods, the one that is named first is the one that was exceeded.
    Row(Kind.OUTAGE, words=[
        rf"^(?=.*({_LIMIT}|{_SPENT}|限|最多))((?!{_LONG}).)*{_SHORT}",
        r"\(e\.g\. check quota\)",                                             # Google, when busy
        r"(?<!free )(?<!hour )(?<!week )(?<!month )allocated quota exceeded",  # DashScope
    ]),
    Row(Kind.QUOTA, status=[429], words=[_LONG]),
    Row(Kind.QUOTA, words=[
        rf"{_LONG}{_NEAR}({_LIMIT}|budget)|{_LIMIT}{_NEAR}{_LONG}",
        rf"(?<!thinking )(?<!reasoning )\bbudget\b{_NEAR}(exceeded|exhausted|reached|spent)",
        rf"{_SPENT}\w* (your|its|the) ((?!thinking|reasoning)\w+ )?budget\b",
        r"exceeded ?budget|(crossed|over|out of) budget",                      # LiteLLM
        r"key limit exceeded",                                                 # OpenRouter
        r"credit balance|enable billing|billing (is not|to be enabled|hard limit)",
        rf"(plan|package|subscription|trial|free tier){_NEAR}(has expired|has ended|exhausted)",
        r"(额度|額度|配额).{0,6}(不足|用尽|用盡|用完|耗尽|超限|上限)|超出.{0,6}(额度|配额)",
        r"使用上限|套餐.{0,4}(到期|过期|失效)",
    ]),
    # The next words come with rate limits too. The pause tells which is meant.
    Row(Kind.OUTAGE, status=[429], pause="short"),
    Row(Kind.QUOTA, words=[
        rf"({_SPENT}|insufficient|not enough|\bno ){_NEAR}(?<![a-z])(quota|allowance|free usage)",
        rf"(quota|allowance){_NEAR}({_SPENT}|not enough|insufficient)",
        r"(usage|spend|spending|credit|billing|cost|plan)[ _-](limit|cap)|\bhit your limit",
        r"(more|any|no|available) credits|add funds|please (recharge|top up)|请充值",
        r"billing details",
    ]),
    # Not in a 429, where Bedrock's "too many tokens" is a rate limit.
    Row(Kind.TOO_LONG, status=NOT_429, words=[
        r"maximum (context|prompt|input) (length|limit|size)",                 # xAI
        r"context[ _]?(length|window|size|limit)[ _]?(has been |is |was )?exceed",
        rf"(exceed|longer than|greater than|larger than|too large for){_NEAR}"
        r"context[ _](length|window|size|limit)",                              # SGLang, llama.cpp
        r"exceeds? (the )?(available |model's )?context|context (length|size) (is|of) (only )?\d",
        r"(prompt|input|conversation|context|messages?)( (?!took|tak)\w+){0,2} (is |was )?too "
        r"(long|large)",
        r"exceeded model token limit|total message size .* exceeds",           # Kimi
        r"range of input length should be",                                    # DashScope
        r"reduce the length of the (messages|prompt|input)",                   # Groq
        rf"\b(input|prompt|message) (token count|tokens|length){_NEAR}exceed", # Gemini, Bedrock
        r"number of tokens allowed|input token count is \d+ but|request payload size exceeds",
        r"too many (input |total text )?(tokens|bytes)|prompt exceeds max length",
        r"exceeds? max message tokens",                                        # Volcengine
        r"longer than the maximum model length|exceeds? (the )?(max_model_len|max_seq_len)",
        r"current length is \d+ while limit is",                               # Cerebras
        r"`inputs` tokens \+ `max_new_tokens` must be",                        # Together, TGI
        r"prompt has \d+ tokens, but|input tokens, limit is|must have less than \d+ tokens",
        r"token limit (is |was )?exceeded|\b(input|prompt)\b[^.]{0,40}\d tokens[^.]{0,20}exceed",
        r"more than max tokens allowed|max_tokens must be at least 1, got -",  # Qianfan, vLLM
        r"content'?: string too long",                                         # OpenAI
        r"(prompt|输入|上下文|对话|消息).{0,8}(超长|过长|太长|长度超|数量?超)",
        r"超[过出].{0,10}(上下文|最大长度)",
    ]),
    Row(Kind.FILTERED, status=NOT_429, words=[
        r"content[ _]?(management |filtering |moderation )?policy",            # Azure, Anthropic
        rf"(blocked|rejected|flagged|filtered|refused|trigger){_NEAR}"
        r"(safety|moderation|content filter|guardrail|usage polic)",           # OpenAI
        r"content exists risk",                                                # DeepSeek
        r"considered high risk",                                               # Kimi
        r"(inappropriate|sensitive|unsafe|prohibited)[ _](content|words|information)",
        rf"\bcontent\b{_NEAR}(is|was) (blocked|flagged|filtered)",             # StepFun
        r"new_sensitive",                                                      # MiniMax
        r"violat\w+ (our |the )?(usage (guidelines|polic)|guardrail)",         # xAI, LiteLLM
        r"requires moderation|input was flagged",                              # OpenRouter
        r"敏感(内容|词|信息)|内容.{0,4}(违规|不合规|审核)",
    ]),
    Row(Kind.BAD_KEY, status=[401]),
    Row(Kind.BAD_KEY, status=CLIENT, words=[
        r"(invalid|incorrect|missing|wrong) (x-)?api[ _-]?key",                # xAI, in a 400
        r"api[ _-]?key (is |was |has )?(not valid|invalid|expired|reported as leaked)",
        r"security token included in the request|make sure your api key is valid",  # Bedrock
        r"unregistered callers|authentication failed|无效的令牌|令牌已过期",
    ]),
    # OpenRouter has the model, but not for these tools or this account's data policy.
    Row(Kind.OTHER, status=[404], words=[r"no endpoints found (that|matching)|no allowed prov"]),
    Row(Kind.NO_MODEL, status=CLIENT, words=[
        r"(invalid|unknown|no such) model\b|not a valid model|model identifier is invalid",
        r"\bmodel\b( \S+)? (is |was |does )?(not found|not exist)|模型.{0,40}不存在",
        r"no endpoints found for",                                             # OpenRouter
        r"supported api model names are|requested model is not supported",     # DeepSeek, GitHub
    ]),
    Row(Kind.NO_MODEL, status=[404], words=["model"]),
    # llama.cpp reports input that its model cannot take as a 500, and no retry would help.
    Row(Kind.OTHER, status=[500], words=["is not supported|roles must alternate|requires --jinja"]),
    # Proxies pass an outage on under a status of their own.
    Row(Kind.OUTAGE, words=[
        r"overloaded|too many requests|rate[ _]limit(ed| exceeded| reached)",
        r"temporarily unavailable|(server|service|system) is (too )?busy",
        r"负载已饱和|访问量过大|(系统|服务|服务器)繁忙|过于频繁",
    ]),

    # ---- 3. The status alone ----

    Row(Kind.NO_ROUTE, status=[*range(400), 404, 405, 501]),
    Row(Kind.OUTAGE, status=[408, 409, 429, 499, *SERVER]),
    Row(Kind.OTHER),
)

IMPLIED_STATUS = (
    (401, r"authentication|unauthenticated|invalidapikey"),
    (403, r"permission|accessdenied"),
    (404, r"notfound"),
    (429, r"ratelimit|toomanyrequests|slowdown|throttling|resourceexhausted|insufficientquota"),
    (429, r"^minimax(1002|1039|1041|2045|2062)$"),
    (400, r"^(invalid|unsupported|image)|badrequest|validation|failedprecondition"),
    (400, r"dataresidencymismatch|emptyimagefile|failedtodownloadimage"),  # OpenAI
    (400, r"^(minimax(1042|2013)|121\d)$"),  # MiniMax's and Zhipu's bad parameters
)
"""The status that an error inside a 200 would have had before it, by its plain code. Else 500."""
# fmt: on
