//! A provider's streamed reply, in each wire form. Where it is split must not change what is read.

#![no_main]

use foldlog::{Api, provider::StreamAssembler};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for api in [Api::OpenAi, Api::Anthropic, Api::Responses, Api::Gemini] {
        let in_pieces = |size: usize| {
            let mut assembler = StreamAssembler::new(api);
            bytes.chunks(size).try_for_each(|piece| assembler.push(piece))?;
            assembler.finish().map(|reply| (reply.message, reply.usage, reply.finish_reason))
        };
        assert_eq!(in_pieces(usize::MAX), in_pieces(1 + bytes.len() % 7));
    }
});
