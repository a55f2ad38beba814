//! What a provider can object to in a request, besides its tokens.

use serde::{Deserialize, Serialize};

/// Something that providers limit, besides tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Measure {
    /// The bytes of a request.
    Bytes,
    /// How many images, recordings and files it has.
    Images,
    /// How many pages its PDFs have in all.
    Pages,
    /// Its images and those pages together.
    ImagesAndPages,
    /// The characters of its longest text, or of a call's arguments.
    TextLength,
    /// The bytes of its largest image or file, in base64.
    FileBytes,
    /// The pixels along the longest side of any of its images.
    ImageSide,
}

impl Measure {
    /// Whether it adds up over a request. The others are of the largest single thing in it.
    pub(crate) fn is_sum(self) -> bool {
        matches!(self, Self::Bytes | Self::Images | Self::Pages | Self::ImagesAndPages)
    }
}

impl std::fmt::Display for Measure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Bytes => "bytes in a request",
            Self::Images => "images or files in a request",
            Self::Pages => "pages in a request",
            Self::ImagesAndPages => "images and pages in a request",
            Self::TextLength => "characters in one text",
            Self::FileBytes => "bytes in one image or file",
            Self::ImageSide => "pixels along one side of an image",
        })
    }
}

/// What a provider does with the thinking in earlier replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ThinkingRule {
    /// It refuses signed thinking once anything before that has changed.
    #[default]
    Bound,
    /// It takes thinking whatever has changed.
    Free,
    /// It takes any thinking, and refuses a call that has none.
    Required,
}

impl ThinkingRule {
    pub(crate) fn is_bound(&self) -> bool {
        *self == Self::Bound
    }
}

/// The reason for a refusal that a changed request can meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    TooMuch {
        measure: Measure,
        limit: Option<u64>,
    },
    /// An image or a file cannot be read.
    BadMedia,
    /// Thinking, or its signature, is not valid here.
    BadThinking,
    /// A call has come without its thinking.
    NoThinking,
    /// The output cap is no larger than the budget for thinking.
    CapUnderBudget,
}
