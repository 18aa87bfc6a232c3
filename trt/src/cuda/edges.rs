//! Makes each kernel of a captured graph wait for the end of the one before it.
//!
//! From sm_90 on, a kernel may ask to start early, and then to wait only where it first needs the
//! earlier one's results. CUDA calls that a programmatic dependent launch. In a graph it is an edge
//! with data of its own, and an ordinary edge can always take its place.

use std::{ffi::c_uint, ptr};

use cudarc::driver::sys::{CUgraph, CUgraphNode};

use super::Device;
use crate::Result;

/// CUDA's `CUgraphEdgeData`: two ports, a type and five reserved bytes. An ordinary edge's are zero.
type EdgeData = [u8; 8];

type Get = unsafe extern "C" fn(
    CUgraph,
    *mut CUgraphNode,
    *mut CUgraphNode,
    *mut EdgeData,
    *mut usize,
) -> c_uint;
type Change = unsafe extern "C" fn(
    CUgraph,
    *const CUgraphNode,
    *const CUgraphNode,
    *const EdgeData,
    usize,
) -> c_uint;

const GET: &str = "cuGraphGetEdges_v2";
const REMOVE: &str = "cuGraphRemoveDependencies_v2";
const ADD: &str = "cuGraphAddDependencies_v2";

/// Replaces every edge of `graph` by an ordinary one.
///
/// # Safety
/// `graph` is a live graph that no other thread uses, and `device` has been entered.
pub(super) unsafe fn make_ordinary(device: &Device, graph: CUgraph) -> Result<()> {
    let driver = device.driver();
    // SAFETY: these are the three functions' signatures in CUDA 12.3, which brought them.
    let found = unsafe {
        (driver.newer::<Get>(GET), driver.newer::<Change>(REMOVE), driver.newer::<Change>(ADD))
    };
    // The graphs of an older driver have only ordinary edges.
    let (Some(get), Some(remove), Some(add)) = found else { return Ok(()) };

    let (none, mut count) = (ptr::null_mut(), 0);
    // SAFETY: the caller guarantees the graph. With no lists, the driver writes only the count.
    device.check(GET, unsafe { get(graph, none, none, ptr::null_mut(), &mut count) })?;
    if count == 0 {
        return Ok(());
    }
    let mut from = vec![ptr::null_mut(); count];
    let mut to = from.clone();
    let mut data = vec![EdgeData::default(); count];
    // SAFETY: each list has room for `count` edges, which is how many the graph has. Once they are
    // filled they hold the graph's own nodes. An edge that is added with no data is an ordinary one.
    unsafe {
        let (from, to, data) = (from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr());
        device.check(GET, get(graph, from, to, data, &mut count))?;
        device.check(REMOVE, remove(graph, from, to, data, count))?;
        device.check(ADD, add(graph, from, to, ptr::null(), count))
    }
}
