//! Which streams are using something on the device.
//!
//! One stream runs its work in order, so it may use a buffer many times. Two streams have no
//! order, so they may share one only to read it. The borrow checker cannot say this, and a lease
//! does at run time.

use std::sync::{Arc, Mutex};

use crate::{Error, Result, lock};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// The streams that hold a resource. Clones share their state.
#[derive(Debug, Clone)]
pub(crate) struct Lease(Arc<Mutex<Vec<(usize, Access)>>>);

impl Lease {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Vec::with_capacity(1))))
    }

    /// Lets `stream` use the resource. True if it did not hold it before.
    pub(super) fn claim(&self, stream: usize, access: Access) -> Result<bool> {
        let mut holders = lock(&self.0);
        if holders.iter().any(|&(other, held)| other != stream && held.max(access) == Access::Write)
        {
            return Err(Error::InUse);
        }
        if let Some((_, held)) = holders.iter_mut().find(|(holder, _)| *holder == stream) {
            *held = access.max(*held);
            return Ok(false);
        }
        holders.push((stream, access));
        Ok(true)
    }

    pub(super) fn release(&self, stream: usize) {
        lock(&self.0).retain(|(holder, _)| *holder != stream);
    }
}

#[cfg(test)]
mod tests {
    use super::{Access::*, *};

    #[test]
    fn streams_share_only_to_read() {
        let lease = Lease::new();
        assert!(lease.claim(1, Read).unwrap());
        assert!(lease.claim(2, Read).unwrap());
        assert!(matches!(lease.claim(1, Write), Err(Error::InUse)));
        lease.release(2);
        assert!(!lease.claim(1, Write).unwrap());
        assert!(!lease.claim(1, Read).unwrap());
        assert!(matches!(lease.claim(2, Read), Err(Error::InUse)));
        lease.release(1);
        assert!(lease.claim(2, Write).unwrap());
    }
}
