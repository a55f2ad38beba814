//! Images, recordings and files, apart from how a form writes them.

use base64::{Engine, prelude::BASE64_STANDARD};

pub(super) const PDF: &str = "application/pdf";
/// The image types that OpenAI and Anthropic take.
const COMMON_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(crate) struct Media {
    /// Its media type, in lower case.
    pub(super) mime: String,
    pub(super) source: MediaSource,
    pub(super) filename: Option<String>,
}

pub(super) enum MediaSource {
    Base64(String),
    /// A public address.
    Url(String),
    /// It is in a provider's own storage, which no other can read.
    Private,
}

impl Media {
    pub(super) fn base64(mime: &str, data: String) -> Self {
        let mime = match mime.trim().to_ascii_lowercase() {
            mime if mime == "image/jpg" => "image/jpeg".into(),
            mime => mime,
        };
        Self { mime, source: MediaSource::Base64(data), filename: None }
    }

    pub(super) fn private() -> Self {
        Self { mime: String::new(), source: MediaSource::Private, filename: None }
    }

    /// Reads a `data:` URL or an address. `usual` is the type of one whose ending does not tell.
    pub(super) fn at(url: Option<String>, usual: &str) -> Self {
        let Some(url) = url else { return Self::private() };
        if let Some((head, data)) = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            return Self::base64(head.split(';').next().unwrap_or(usual), data.into());
        }
        if !url.starts_with("https://") && !url.starts_with("http://") {
            return Self::private();
        }
        let path = url.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
        let mime = match path.rsplit('.').next() {
            Some("png") => "image/png",
            Some("gif") => "image/gif",
            Some("webp") => "image/webp",
            Some("pdf") => PDF,
            _ => usual,
        };
        Self { mime: mime.into(), source: MediaSource::Url(url), filename: None }
    }

    /// Reads OpenAI's `file_data`, which is a `data:` URL or the bare base64 of a PDF.
    pub(super) fn file_data(data: String) -> Self {
        if data.starts_with("data:") { Self::at(Some(data), PDF) } else { Self::base64(PDF, data) }
    }

    pub(super) fn named(self, filename: Option<String>) -> Self {
        Self { filename, ..self }
    }

    pub(super) fn is_common_image(&self) -> bool {
        COMMON_IMAGES.contains(&self.mime.as_str())
    }

    /// Its address, or its data as a `data:` URL.
    pub(super) fn url(&self) -> Option<String> {
        match &self.source {
            MediaSource::Base64(data) => Some(format!("data:{};base64,{data}", self.mime)),
            MediaSource::Url(url) => Some(url.clone()),
            MediaSource::Private => None,
        }
    }

    /// OpenAI refuses a PDF that has no name.
    pub(super) fn pdf_name(&self) -> &str {
        self.filename.as_deref().unwrap_or("document.pdf")
    }

    /// What to tell a model that cannot be sent this: a text file's text, or that it was left out.
    pub(super) fn as_text(&self) -> String {
        let is_text = self.mime.starts_with("text/") || self.mime == "application/json";
        match &self.source {
            MediaSource::Base64(data) if is_text && let Ok(bytes) = BASE64_STANDARD.decode(data) => {
                format!("[File {}]\n{}", self.filename.as_ref().unwrap_or(&self.mime), String::from_utf8_lossy(&bytes))
            }
            MediaSource::Url(url) => format!("[An image or file at {url}]"),
            _ => "[An image or file was left out, because this provider cannot read it.]".into(),
        }
    }
}
