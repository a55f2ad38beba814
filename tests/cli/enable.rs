//! `enable`, `disable` and `doctor`, in a scratch home.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use tempfile::TempDir;

const EDITOR_SETTINGS: &str = ".config/Code/User/settings.json";

struct Home(TempDir);

impl Home {
    /// It has start-up files, an editor's settings, and a `claude` that prints its base URL.
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write(".bashrc", "alias l=ls\r\n# no line break at the end");
        home.write(EDITOR_SETTINGS, "{\n  // Larger.\n  \"editor.fontSize\": 14,\n}\n");
        home.write(".vscode/extensions/anthropic.claude-code-2.1.0/package.json", "{}");
        home.write("bin/claude", "#!/bin/sh\necho \"$* at ${ANTHROPIC_BASE_URL:-the vendor}\"\n");
        fs::set_permissions(home.0.path().join("bin/claude"), fs::Permissions::from_mode(0o755)).unwrap();
        home
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Runs a line in a new shell that has read the home's `.profile`.
    fn shell(&self, line: &str) -> Output {
        let foldlog = Path::new(env!("CARGO_BIN_EXE_foldlog")).parent().unwrap();
        let path = format!("{}/bin:{}:/usr/bin:/bin", self.0.path().display(), foldlog.display());
        let mut shell = Command::new("sh");
        shell.env_clear().env("HOME", self.0.path()).env("SHELL", "/bin/bash").env("PATH", path).current_dir(&self.0);
        shell.args(["-c", &format!("[ -e .profile ] && . ./.profile; {line}")]).output().unwrap()
    }

    fn printed(&self, line: &str) -> String {
        let output = self.shell(line);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Every file and folder.
    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut contents, mut unread) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(path) = unread.pop() {
            unread.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
            contents.insert(path.clone(), fs::read(path).ok());
        }
        contents
    }
}

#[test]
fn disable_leaves_the_home_as_it_was() {
    let home = Home::new();
    let before = home.contents();
    assert!(home.printed("foldlog enable claude codex --dry-run").contains("would "));
    assert_eq!(home.contents(), before);

    home.printed("foldlog enable claude codex gemini && foldlog enable claude");
    assert!(fs::read_to_string(home.0.path().join(EDITOR_SETTINGS)).unwrap().contains("claude-in-editor"));
    home.printed("foldlog disable codex && foldlog disable claude gemini");
    assert_eq!(home.contents(), before);
}

#[test]
fn an_enabled_agent_goes_through_the_proxy_and_still_starts_when_foldlog_cannot() {
    let home = Home::new();
    home.printed("foldlog enable claude");
    assert!(home.printed("claude -p hello").starts_with("-p hello at http://127.0.0.1:"));
    assert_eq!(home.printed("claude --version"), "--version at the vendor\n");
    assert!(home.printed("foldlog doctor").contains("enabled"));

    home.write(".config/foldlog/settings.toml", "thresholdRatio = 7");
    assert_eq!(home.printed("claude -p hello"), "-p hello at the vendor\n");
    let doctor = home.shell("foldlog doctor");
    assert!(doctor.status.code() == Some(1) && String::from_utf8_lossy(&doctor.stdout).contains("thresholdRatio"));
}
