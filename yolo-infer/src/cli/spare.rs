//! Buffers for pixels, used again and again.
//!
//! Freed ones would stay in the heap of the thread that made them, so that memory would creep up
//! until each of many threads had held its most at some time.

use std::sync::Mutex;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Its bytes are whatever was in it.
pub fn take(len: usize) -> Vec<u8> {
    match SPARE.lock().ok().and_then(|mut spare| spare.pop()) {
        // One huge picture must not keep its memory for good.
        Some(mut buffer) if (len..=len.saturating_mul(32)).contains(&buffer.capacity()) => {
            buffer.resize(len, 0);
            buffer
        }
        _ => {
            // Pages that are never written cost nothing.
            let mut buffer = vec![0; len.saturating_mul(2)];
            buffer.truncate(len);
            buffer
        }
    }
}

/// Call it at most once for each [`take`], or they would pile up.
pub fn give(buffer: Vec<u8>) {
    if let Ok(mut spare) = SPARE.lock() {
        spare.push(buffer);
    }
}
