//! Keeps credentials out of what code copies from tool calls and results.

use super::text::pattern;

const REDACTED: &str = "[redacted]";

/// `text` without what looks like a credential, by its label or by its own shape.
pub(crate) fn redacted(text: &str) -> String {
    let labelled = pattern!(
        r#"(?i-u)((?:authorization|cookie)["']?\s*[:=]\s*["']?)(?u:[^"'\n])+"#,
        r#"|(\bbearer\s+|(?:--user|curl\b(?u:[^|;\n])*?\s-u)[ =]*|sshpass\s+-p\s*|mysql\w*\s(?u:[^|;\n])*?\s-p"#,
        r#"|--[\w-]*(?:password|passwd|secret|token|api-?key)\s+"#,
        r#"|(?:password|passwd|passphrase|pwd|secret|token|credentials?|signature|[?&]sig|[?&_-]key|apikey|[_-]pass)"#,
        r#"\\?["']?\s*[:=]\s*)(?u:\\?"[^"\n]*"?|'[^'\n]*'?|[^\s&"']+)"#,
        r"|(://)(?u:[^\s/@])+@",
    );
    let text = labelled.replace_all(text, format!("$1$2$3{REDACTED}"));
    let known = pattern!(
        r"(?-u)\b(?:(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi)[_-][\w-]{16,}",
        r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w.-]{8,})",
    );
    let text = known.replace_all(&text, REDACTED);
    let long_word = pattern!(r"[A-Za-z0-9]{24,}");
    let hide = |found: &regex::Captures| if is_random(&found[0]) { REDACTED.into() } else { found[0].to_owned() };
    long_word.replace_all(&text, hide).into()
}

/// A name has few digits, and a commit's hash has no capitals.
fn is_random(word: &str) -> bool {
    const LEAST_DIGITS: usize = 3;
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    digits >= LEAST_DIGITS && word.bytes().any(|byte| byte.is_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use super::redacted;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let secrets = [
            "curl -H 'Authorization: Basic hunter2' https://example.com",
            "curl -s -u me:hunter2 https://example.com",
            "curl -H \"X-Api-Key: hunter2\" https://example.com",
            "psql postgres://me:hunter2@db/app",
            "export DB_PASSWORD='the hunter2' && run",
            "AWS_SECRET_ACCESS_KEY=hunter2 deploy",
            "mysql -u root -phunter2 app",
            "login --token hunter2",
            "GET /v1?key=hunter2&page=2",
            r#"{"client_secret": "hunter2"}"#,
            "echo ghp_hunter2aaaaaaaaaaaaaaaaaaa",
            "post hooks/T01/hunter2Xq81LmZp04aaBBccDDee",
        ];
        for text in secrets {
            assert!(!redacted(text).contains("hunter2"), "{}", redacted(text));
        }
        for text in ["git push -u origin main", "mkdir -p src/tokens", "git show 0d5d224aa0d5d224aa0d5d224aa0d5d224aa"]
        {
            assert_eq!(redacted(text), text);
        }
    }
}
