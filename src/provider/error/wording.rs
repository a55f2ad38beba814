//! An error's words in one vocabulary, and the questions that can be asked of them.

use crate::model::text::pattern;
use std::time::Duration;

/// Chinese providers answer in Chinese, in much the same word order. Longer terms come first.
const CHINESE: &[(&[&str], &str)] = &[
    (&["余额不足", "额度不足", "欠费", "充值"], "insufficient balance"),
    (&["频率", "速率", "限流", "并发", "频繁", "每分钟"], "rate limit"),
    (&["繁忙", "负载", "超时"], "overloaded"),
    (&["额度", "配额"], "quota"),
    (&["上下文"], "context"),
    (&["输入", "提示词", "消息", "对话"], "input"),
    (&["输出", "生成"], "output"),
    (&["长度"], "length"),
    (&["数量", "总数"], "count"),
    (&["太多", "过多"], "too many"),
    (&["窗口"], "window"),
    (&["超长", "过长", "太长"], "too long"),
    (&["超过", "超出", "超限", "大于"], "exceeds"),
    (&["最大", "最多", "上限", "限制"], "limit"),
    (&["当前", "实际", "请求"], "requested"),
    (&["令牌"], "tokens"),
    (&["字符", "字节"], "characters"),
    (&["图片", "文件"], "file"),
    (&["错误码"], "code"),
    (&["无效", "非法", "敏感"], "invalid"),
    (&["，", "。", "；", "但"], ";"),
    (&["（"], "("),
    (&["）"], ")"),
    (&["："], ":"),
];

/// Lower-case words with single spaces, in which every name of the output cap reads `output`.
pub(super) struct Wording(String);

impl Wording {
    pub(super) fn new(text: &str) -> Self {
        let mut text = pattern!(r"([a-z])([A-Z])").replace_all(text, "$1 $2").to_lowercase();
        for (terms, english) in CHINESE {
            text = terms.iter().fold(text, |text, term| text.replace(term, &format!(" {english} ")));
        }
        let rewrites = [
            // Addresses, ids and paths into the request hold words and numbers that mean nothing here.
            (pattern!(r"https?://[^\s)]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"), " "),
            (pattern!(r"(messages|input|contents)(\[[0-9]+\]|\.[0-9]+)[a-z0-9_.\[\]]*"), " field "),
            (pattern!(r"max_(new_|completion_|output_)?tokens(_to_sample)?|budget_tokens|n_predict"), " output "),
            (pattern!(r"([0-9])(tokens?)"), "$1 $2"),
            (pattern!(r#"[\s_`'"*]+"#), " "),
            // In prose, "maximum tokens" is the window if something is held against it, and else the cap.
            (
                pattern!(r"((?:than|exceeds?|exceeded|over) (?:the )?(?:model s )?)max(?:imum)? tokens"),
                "${1}tokens limit",
            ),
            (pattern!(r"max(?:imum)? tokens( allowed| limit| exceeded| of [0-9,]+ exceeded)"), "tokens limit$1"),
            (pattern!(r"max(?:imum)? (?:(?:new|completion|output) )?tokens|max gen len"), "output"),
            // Stock phrases in which "input", "context" and "completion" are not the model's.
            (pattern!(r"input (validation|should|tag)|(invalid|malformed|extra) inputs?"), "invalid"),
            (pattern!(r"context (deadline exceeded|cancell?ed)|deadline exceeded"), "timeout"),
            (pattern!(r"chat[ ./]?completions?"), "chat"),
        ];
        for (pattern, replacement) in rewrites {
            text = pattern.replace_all(&text, replacement).into();
        }
        Self(text)
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn names_window(&self) -> bool {
        pattern!(
            r"context[ -]?(length|window|size|limit|overflow|budget|capacity|tokens|len\b|is full|(is )?too l|exceed)",
            r"|(max(imum)?|model( s)?|available|of|exceeds?( the)?) context|\bctx\b|(model|seq(uence)?) len(gth)?\b",
        )
        .is_match(&self.0)
    }

    pub(super) fn has_overflow_code(&self) -> bool {
        pattern!(r"context (length|window) exceeded").is_match(&self.0)
    }

    pub(super) fn names_input(&self) -> bool {
        pattern!(r"\b(prompts?|inputs?|messages|conversation|history|combined|(request|you) (has|have|contains))\b")
            .is_match(&self.0)
    }

    /// Whether the limit is on input tokens, with no word of the output or of a window that holds both.
    pub(super) fn limits_input_alone(&self) -> bool {
        let names_both =
            pattern!(r"context (length|window|size|limit)( is| of|:| \()|total|combined").is_match(&self.0);
        pattern!(r"(input|prompt) tokens?\b").is_match(&self.0) && !self.names_output() && !names_both
    }

    pub(super) fn names_input_length(&self) -> bool {
        pattern!(r"(prompt|input|messages?|conversation) (length|exceeds)|length of (\w+ )?(prompt|input|messages)")
            .is_match(&self.0)
    }

    pub(super) fn says_input_is_long(&self) -> bool {
        pattern!(r"\b(prompt|inputs?|messages?|conversation|history|context)\b[^.;]{0,30}too (long|large|big)")
            .is_match(&self.0)
    }

    pub(super) fn names_output(&self) -> bool {
        pattern!(r"\b(output|completion)\b").is_match(&self.0)
    }

    /// Some servers take the prompt from the window and then complain of the negative cap that is left.
    pub(super) fn leaves_no_output(&self) -> bool {
        pattern!(r"output must be at least 1, got -[0-9]{2}").is_match(&self.0)
    }

    pub(super) fn names_tokens(&self) -> bool {
        pattern!(r"\btokens\b|token (limit|count|size|length|budget|number|num)|[0-9][ -]token|(input|prompt) token")
            .is_match(&self.0)
    }

    /// Whether what is too large is measured in bytes or items, or is some one field.
    pub(super) fn names_other_measure(&self) -> bool {
        pattern!(r"\b(bytes?|[0-9]*[kmg]i?b|images?|files?|audio|pages|array|string|items|payload|entity|name|batch)\b")
            .is_match(&self.0)
    }

    /// Whether it is about a setting that is also counted in tokens.
    pub(super) fn names_token_setting(&self) -> bool {
        pattern!(r"\bstop (sequence|parameter|word|token)|logit bias|logprobs").is_match(&self.0)
    }

    pub(super) fn names_excess(&self) -> bool {
        pattern!(
            r"exceed|too (long|large|big|many)|(longer|larger|greater|bigger|more|less|fewer|shorter) than|overflow",
            r"|\b(over|above|beyond|past|surpass\w*|outside) (the|this|its|your|max|model|limit|context)|is full|not? fit",
            r"|limit (was |has been |is )?(reached|hit)|(reached|hit) (the|its)|out of (room|context)|no (room|space)",
            r"|reduce|shorten|must be (<|at most|under|below)|range of input",
        )
        .is_match(&self.0)
    }

    pub(super) fn names_rate(&self) -> bool {
        pattern!(
            r"rate[ -]?limit|throttl|too many (concurrent )?requests|\b[io]?[tr]p[mdh]\b|please wait|slow down",
            r"|(\bper[ -]|tokens ?/ ?)(sec|min|hour|day|week|month)|hourly|daily|concurren(t|cy) (request|limit)",
        )
        .is_match(&self.0)
    }

    pub(super) fn names_quota(&self) -> bool {
        pattern!(r"quota|usage limit|allowance|resource (has been )?exhausted|enqueued").is_match(&self.0)
    }

    /// Whether the account has run out of money, which waiting does not cure.
    pub(super) fn names_funds(&self) -> bool {
        let funds = pattern!(
            r"insufficient (\w+ )?(quota|balance|credit|fund)|\bcredits\b|credit (balance|limit)|balance is|recharge",
            r"|arrear|payment required|spend(ing)? (limit|cap)|hard limit|monthly|extra usage",
            r"|account\b.{0,60}(not active|suspended|deactivated|disabled)",
        );
        // Google says the same of its limits per minute.
        let current_quota = self.0.contains("current quota") && !self.0.contains("resource exhausted");
        let budget = pattern!(r"budget (has been )?exceeded").is_match(&self.0) && !self.names_window();
        current_quota || budget || funds.is_match(&self.0)
    }

    /// Whether this one request is larger than a whole period's allowance.
    pub(super) fn outgrows_allowance(&self) -> bool {
        let figures = pattern!(r"limit:? ([0-9]+),(?: used:? [0-9]+,)? requested:? ~?([0-9]+)").captures(&self.0);
        let over = figures.is_some_and(|figures| figures[2].parse::<u64>().ok() > figures[1].parse().ok());
        over || pattern!(r"request (is )?too large|limit: 0\b").is_match(&self.0)
    }

    pub(super) fn names_outage(&self) -> bool {
        pattern!(
            r"overloaded|temporar|(try again|retry) (later|shortly)|timed out|timeout|service unavailable|\bbusy\b",
            r"|(at|over) capacity|internal server error|resource (has been )?exhausted",
        )
        .is_match(&self.0)
    }

    pub(super) fn blames_request(&self) -> bool {
        pattern!(
            r"invalid|validation|bad request|unsupported|not (found|supported|allowed)|auth|permission|forbidden",
            r"|filter|policy|moderation|safety|flagged|too (long|large)|must be",
        )
        .is_match(&self.0)
    }

    /// The wait in "try again in 1m30.5s", "retry after 20 seconds" or a field such as `retryDelay`.
    pub(super) fn wait(&self) -> Option<Duration> {
        let phrase = pattern!(
            r"(?:again|retry|wait|resets?|available)(?:[ -](?:in|after|for|delay|about|seconds|(ms)))*[ :=]+",
            r"((?:[0-9][0-9.]* ?[a-z]* ?)+)",
        );
        let phrase = phrase.captures(&self.0)?;
        let mut seconds = None;
        for part in pattern!(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]*)").captures_iter(&phrase[2]) {
            let unit = match &part[2] {
                "" if phrase.get(1).is_some() => 0.001,
                "ms" | "millisecond" | "milliseconds" => 0.001,
                "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86400.0,
                _ => break,
            };
            *seconds.get_or_insert(0.0) += part[1].parse::<f64>().ok()? * unit;
        }
        seconds.map(|seconds: f64| Duration::from_millis((seconds * 1000.0).round() as u64))
    }
}
