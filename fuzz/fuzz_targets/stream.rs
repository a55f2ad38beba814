//! A provider's streamed reply, in both wire forms.

#![no_main]

use foldlog::{Api, provider::fuzz_stream};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz_stream(Api::OpenAi, bytes);
    fuzz_stream(Api::Anthropic, bytes);
});
