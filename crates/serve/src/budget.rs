//! The bytes of requests and replies that a server holds at once.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A request may have this many bytes even when the budget is spent, so that large requests cannot
/// shut out health checks.
const ALLOWANCE: usize = 4 << 10;

/// Why a request is refused that the budget has no room for.
pub(crate) const SPENT: &str = "the server holds as many bytes as it may";

/// How many bytes are in flight, and how many may be.
pub(crate) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

/// A request's share of the server's budget of bytes, which goes back when the last clone is dropped.
///
/// Each request has one among its extensions, and the listener keeps it until the handler ends. A
/// handler is dropped when its client hangs up, so work that may outlive it should hold a clone.
#[derive(Clone)]
pub struct Charge(Arc<Share>);

struct Share {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit })
    }

    #[cfg(any(test, feature = "server"))]
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether there is no room left, as when replies have piled up unread.
    #[cfg(feature = "server")]
    pub fn is_spent(&self) -> bool {
        self.used() >= self.limit
    }

    /// Charges bytes that already exist, even if they exceed the budget.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge(Arc::new(Share { budget: self.clone(), bytes: bytes.into() }))
    }
}

impl Charge {
    /// Adds bytes if the budget has room. If not, it gives back all that it had in the same step, so
    /// that of several large requests which compete, one is sure to go on.
    pub(crate) fn grow(&self, more: usize) -> bool {
        let Share { budget, bytes } = &*self.0;
        let had = bytes.load(Relaxed);
        let fits = |used: usize| had + more <= ALLOWANCE || used + more <= budget.limit;
        let next = |used| Some(if fits(used) { used + more } else { used - had });
        let has_grown = budget.used.fetch_update(Relaxed, Relaxed, next).is_ok_and(fits);
        bytes.store(if has_grown { had + more } else { 0 }, Relaxed);
        has_grown
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_request_makes_room_and_a_small_one_always_fits() {
        let budget = Budget::new(100_000);
        let [first, second, small] = [(); 3].map(|()| budget.charge(0));
        assert!(first.grow(50_000) && second.grow(50_000) && small.grow(5));
        assert!(!first.grow(1) && second.grow(40_000));
        let kept = second.clone();
        drop((first, second, small));
        assert_eq!(budget.used(), 90_000);
        drop(kept);
        assert_eq!(budget.used(), 0);
    }
}
