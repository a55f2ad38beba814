//! Refusals that are not about tokens, and that a changed request can meet.

use super::{body::ErrorBody, wording::Wording};
use crate::model::text::pattern;
use crate::model::{Measure, Objection, known};

const CONTENT_TOO_LARGE: u16 = 413;
/// A smaller limit in bytes or characters is on an id or a name, or is no limit but a status.
const LEAST_LENGTH: u64 = 1000;

/// Error codes that settle the matter, whatever the prose says.
const CODES: &[(&str, Objection)] = &[
    ("request_too_large", too_much(Measure::Bytes)),
    ("payload_too_large", too_much(Measure::Bytes)),
    ("string_above_max_length", too_much(Measure::TextLength)),
    ("image_too_large", too_much(Measure::FileBytes)),
    ("image_file_too_large", too_much(Measure::FileBytes)),
    ("file_too_large", too_much(Measure::FileBytes)),
    ("too_many_images", too_much(Measure::Images)),
    ("invalid_image", Objection::BadMedia),
    ("invalid_image_format", Objection::BadMedia),
    ("image_parse_error", Objection::BadMedia),
    ("invalid_encrypted_content", Objection::BadThinking),
    ("thinking_signature_invalid", Objection::BadThinking),
    ("missing_thought_signature", Objection::NoThinking),
];

const fn too_much(measure: Measure) -> Objection {
    Objection::TooMuch { measure, limit: None }
}

/// `overflow` and `retryable` are the verdicts that have been drawn from the same error.
pub(super) fn read(
    status: u16,
    body: &ErrorBody,
    wording: &Wording,
    overflow: bool,
    retryable: bool,
) -> Option<Objection> {
    let is_about_tokens = overflow && (wording.names_tokens() || wording.names_window());
    if is_about_tokens || wording.names_rate() || wording.names_funds() || matches!(status, 401 | 402) {
        return None;
    }
    let text = plain(&body.words());
    let by_code = CODES.iter().find(|(code, _)| body.has_code(code)).map(|(_, objection)| *objection);
    let by_prose = || if retryable { None } else { of_size(status, &text, wording).or_else(|| of_media(&text)) };
    match by_code.or_else(|| of_thinking(&text)).or_else(by_prose)? {
        Objection::TooMuch { measure, limit: None } => with_limit(measure, &text),
        objection => Some(objection),
    }
}

/// Lower-case words, without addresses, ids and the indexes of a path into the request.
fn plain(words: &str) -> String {
    let text = pattern!(r"([a-z])([A-Z][a-z])").replace_all(words, "$1 $2").to_lowercase();
    let noise =
        pattern!(r"https?://\S+|\[[0-9]*\]|\b(?:messages|content|contents|input|parts)\.[0-9]+|request.id:? \S+");
    pattern!(r#"[\s_`'"*]+"#).replace_all(&noise.replace_all(&text, " "), " ").into()
}

fn of_thinking(text: &str) -> Option<Objection> {
    if pattern!(r"(greater|larger|more|less|smaller) than.{0,20}(budget|max) tokens").is_match(text) {
        return text.contains("budget").then_some(Objection::CapUnderBudget);
    }
    let names_thinking = pattern!(
        r"thinking|thought|reasoning|encrypted content|\brs [0-9a-z]+|different conversation|思考|思维链|推理内容"
    );
    // These are about a setting of the request, and not about its history.
    let names_setting = pattern!(
        r"budget|effort|thinking[. ](type|config|level|display)|reasoning[. ]summar|enable thinking|tool choice",
        r"|temperature|top [pk]\b|not support (thinking|reasoning)\b($|[.;,])",
    );
    if !names_thinking.is_match(text) || names_setting.is_match(text) {
        return None;
    }
    // In Responses, both halves of a broken pair are cured by sending no reasoning and no ids.
    let is_broken_pair = pattern!(r"without its required|\brs [0-9a-z]+.*not found").is_match(text);
    let is_invalid = pattern!(
        r"different (conversation|model|organi)|corrupt|cannot be modified|(been|was|were) (modified|changed|altered)",
        r"|invalid (\w+ ){0,2}(signature|data|thinking|reasoning|encrypted)|(is|are) (not valid|invalid|stale)",
        r"|(not|n t) (be )?(verif|decrypt|match)|mismatch|no longer|expired|(verification|validation) failed",
        r"|signature.{0,3} field required|not (permitted|allowed)|is unsupported|bound to",
    );
    let is_missing = pattern!(
        r"(pass|sen[dt]|echo)\w* back|missing|required|requires|expected (a )?(thinking|reasoning)|回传|缺少",
        r"|must (start|begin|include|contain|have|carry|be (included|provided|present|returned|preceded))",
        r"|(without|lacks|has no) (its |a |the )?(thinking|reasoning|thought)",
    );
    if is_broken_pair || is_invalid.is_match(text) {
        return Some(Objection::BadThinking);
    }
    is_missing.is_match(text).then_some(Objection::NoThinking)
}

fn of_size(status: u16, text: &str, wording: &Wording) -> Option<Objection> {
    let names_images = pattern!(r"\b(images?|pictures?|photos?|screenshots?|media)\b|图片").is_match(text);
    let names_files = names_images || pattern!(r"\b(files?|documents?|pdfs?|attachments?|audio)\b").is_match(text);
    let names_bytes = pattern!(r"bytes?\b|[0-9 ][kmg]i?b\b|\bsize\b|too (large|big)").is_match(text);
    let names_whole = pattern!(
        r"payload|entity|\bbody\b|content[ -]length|\btotal\b|(request|message) (size|is|was|too|exceeds|larger|of)"
    );
    let names_limit = pattern!(r"\b(max|maximum|limit(ed)?|at most|up to|only)\b|[0-9] ?> ?[0-9]|too much");
    if names_images
        && pattern!(r"not support (image|vision|multimodal)|image (input|url)s? (is|are) (not|only) supp")
            .is_match(text)
    {
        return Some(Objection::TooMuch { measure: Measure::Images, limit: Some(0) });
    }
    if !(wording.names_excess() || names_limit.is_match(text) || status == CONTENT_TOO_LARGE) {
        return None;
    }
    let measure = if pattern!(r"many-image").is_match(text) {
        // Fewer images lift that limit. Taking it for one on their size would drop every new screenshot.
        return Some(Objection::TooMuch { measure: Measure::Images, limit: Some(known::MANY_IMAGES) });
    } else if pattern!(r"\bpages\b|page (count|limit)").is_match(text) {
        if names_images { Measure::ImagesAndPages } else { Measure::Pages }
    } else if names_images && pattern!(r"pixels?\b|[0-9 ]px\b|dimension|resolution|width|height").is_match(text) {
        Measure::ImageSide
    } else if names_files && !names_bytes {
        Measure::Images
    } else if names_files && !names_whole.is_match(text) {
        Measure::FileBytes
    } else if pattern!(r"\bstring\b|\bchar(acter)?s\b|text (block|content|field|part)").is_match(text) {
        Measure::TextLength
    } else if status == CONTENT_TOO_LARGE || (names_bytes && names_whole.is_match(text) && !wording.names_tokens()) {
        Measure::Bytes
    } else {
        return None;
    };
    Some(too_much(measure))
}

fn of_media(text: &str) -> Option<Objection> {
    let unreadable = pattern!(
        r"(invalid|unsupported|corrupt\w*|malformed|(not|unable to|failed to) (process|decode|read|parse|load))",
        r" (the |an? |input |base64 )*(image|pdf|document|audio)\b",
        r"|\b(image|pdf|document)( \w+){0,2} (is|was) (not valid|invalid|corrupt|empty|password)",
        r"|image does not match|(not (represent )?a) valid (image|pdf)",
    );
    unreadable.is_match(text).then_some(Objection::BadMedia)
}

fn with_limit(measure: Measure, text: &str) -> Option<Objection> {
    let limit = stated_limit(text);
    let is_length = matches!(measure, Measure::Bytes | Measure::FileBytes | Measure::TextLength);
    let is_too_small = is_length && limit.is_some_and(|limit| limit < LEAST_LENGTH);
    let names_other_field = pattern!(r"[. ](id|name|description|instructions) :|\btools\b").is_match(text);
    if measure == Measure::TextLength && (is_too_small || names_other_field) {
        return None;
    }
    Some(Objection::TooMuch { measure, limit: if is_too_small { None } else { limit } })
}

/// The figure that a request was held against.
fn stated_limit(text: &str) -> Option<u64> {
    let figures = pattern!(r"\b([0-9]{1,12}(?:,[0-9]{3})*(?:\.[0-9]+)?)(?: ?([kmg])(?:i?b|ilobytes?|egabytes?)|px)?\b");
    let leads = pattern!(
        r"\b(max|maximum|limit(ed)?|most|up to|allow(s|ed)|than|exceeds?|exceeded|over|only|supports?)\b[^.;,0-9]{0,40}$"
    );
    let trails = pattern!(r"^ ?(\w+ ){0,2}(max|maximum|limit|allowed)\b");
    let mut stated = Vec::new();
    for figure in figures.captures_iter(text) {
        let place = figure.get(0)?;
        let before = text[..place.start()].trim_end();
        // The smaller reading of a megabyte is the safe one.
        let unit = match figure.get(2).map(|unit| unit.as_str()) {
            Some("k") => 1e3,
            Some("m") => 1e6,
            Some("g") => 1e9,
            _ => 1.0,
        };
        let value = (figure[1].replace(',', "").parse::<f64>().ok()? * unit) as u64;
        if before.ends_with('>') {
            return Some(value);
        }
        if leads.is_match(before) || trails.is_match(&text[place.end()..]) {
            stated.push(value);
        }
    }
    // If the request's own size is among them, it is the larger.
    stated.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ProviderError;

    fn objection(status: u16, body: &str) -> Option<Objection> {
        ProviderError::classify(status, body).objection
    }

    #[test]
    fn limits_are_read_with_or_without_figures() {
        use Measure::*;
        let cases = [
            (413, "<html><title>413 Request Entity Too Large</title></html>", Bytes, None),
            (413, "", Bytes, None),
            (400, r#"{"error":{"type":"request_too_large","message":"No."}}"#, Bytes, None),
            (400, "Request payload size exceeds the limit: 20971520 bytes.", Bytes, Some(20_971_520)),
            (413, "The body has 5,100,200 bytes, and the limit is 4.5 MB", Bytes, Some(4_500_000)),
            (400, "Total image size is 61.2MB, which exceeds the allowed limit of 50.0MB.", Bytes, Some(50_000_000)),
            (400, "too many images and documents: 104 + 1 > 100", Images, Some(100)),
            (400, "At most 4 image(s) may be provided in one request.", Images, Some(4)),
            (400, "Exceeded maximum number of images (50) allowed in the request.", Images, Some(50)),
            (400, "Too many images.", Images, None),
            (400, "This model does not support image input", Images, Some(0)),
            (400, "image dimensions exceed max allowed size for many-image requests: 2000 pixels", Images, Some(20)),
            (400, "Too much media: 0 document pages + 107 images > 100", ImagesAndPages, Some(100)),
            (400, "messages.0.content.1.pdf: A maximum of 100 PDF pages may be provided.", Pages, Some(100)),
            (
                400,
                "The document contains 1200 pages which exceeds the supported page limit of 1000.",
                Pages,
                Some(1000),
            ),
            (
                400,
                "messages.3.content.1: image exceeds 5 MB maximum: 6291456 bytes > 5242880",
                FileBytes,
                Some(5_242_880),
            ),
            (400, "At least one of the image dimensions exceed max allowed size: 8000 pixels", ImageSide, Some(8000)),
            (
                400,
                "Invalid 'input[7].output': string too long. Expected a string with maximum length 1048576, but got a \
                 string with length 1500000 instead.",
                TextLength,
                Some(1_048_576),
            ),
        ];
        for (status, body, measure, limit) in cases {
            assert_eq!(objection(status, body), Some(Objection::TooMuch { measure, limit }), "{body}");
        }
    }

    #[test]
    fn refusals_of_thinking_and_media_are_told_apart() {
        use Objection::*;
        let cases = [
            ("messages.1.content.0: Invalid `signature` in `thinking` block", BadThinking),
            ("`thinking` blocks in the latest assistant message cannot be modified.", BadThinking),
            ("Corrupted thought signature.", BadThinking),
            ("Unable to submit request because Thought signature is not valid.", BadThinking),
            ("The encrypted content for item rs_1 could not be verified.", BadThinking),
            ("Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item", BadThinking),
            ("Item with id 'rs_0a1' not found. Items are not persisted when `store` is set to false.", BadThinking),
            ("The `reasoning_content` in the thinking mode must be passed back to the API.", NoThinking),
            ("thinking is enabled but reasoning_content is missing in assistant tool call message", NoThinking),
            ("Function call is missing a thought_signature in functionCall parts.", NoThinking),
            ("Expected `thinking` or `redacted_thinking`, but found `tool_use`.", NoThinking),
            ("`max_tokens` must be greater than `thinking.budget_tokens`.", CapUnderBudget),
            ("Could not process image", BadMedia),
            ("The PDF specified was not valid.", BadMedia),
        ];
        for (body, expected) in cases {
            assert_eq!(objection(400, body), Some(expected), "{body}");
        }
    }

    #[test]
    fn other_refusals_are_no_reason_to_change_history() {
        let cases = [
            (400, "Invalid 'messages[4].tool_calls[0].id': string too long. Expected a string with maximum length 40"),
            (400, "thinking.budget_tokens: Input should be greater than or equal to 1024"),
            (400, "Unsupported value: 'reasoning_effort' is not allowed with this model."),
            (400, "Total tokens of image and text exceed max message tokens."),
            (400, "A maximum of 4 blocks with cache_control may be provided. Found 5."),
            (413, "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000"),
            (429, "Rate limit reached for images per minute: limit 50"),
            (403, "The request signature is invalid."),
        ];
        for (status, body) in cases {
            assert_eq!(objection(status, body), None, "{body}");
        }
    }
}
