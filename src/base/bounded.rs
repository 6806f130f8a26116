//! Reads that stop at a limit.

use reqwest::Response;
use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("larger than the limit of {} MiB", limit >> 20),
        ));
    }
    Ok(bytes)
}

/// UTF-8, or the UTF-16 that some editors save with a byte order mark.
pub fn text_of(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, &'static str> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err("not UTF-8 text; save it as UTF-8") } else { Ok(text) }
}

/// `None` if it is longer than `limit`.
pub async fn read_body(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
