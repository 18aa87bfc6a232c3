//! Buffers, streams, kernels and graphs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use trt::{
    Device, Error,
    cuda::{DeviceBuffer, Graph, Module, PinnedBuffer, Stream},
};

use super::PTX;
use crate::support::{Outcome, assert_says, need, tests};

tests! {
    a_graph_keeps_its_kernels_and_memory_alive,
    two_streams_share_a_buffer_only_to_read,
    a_panic_in_a_scope_still_waits_for_the_work,
    a_staged_upload_is_whole_at_any_size,
    mistakes_are_errors,
}

fn a_graph_keeps_its_kernels_and_memory_alive() -> Outcome {
    let device = need::gpu()?;
    let total = PinnedBuffer::from_slice(&device, &[1_u32, 2]).unwrap();
    let graph = {
        let add = Module::from_ptx(&device, PTX).unwrap().kernel("add").unwrap();
        let dropped = DeviceBuffer::<u32>::zeros(&device, 2).unwrap();
        let launch = || add.with_size([1; 3], [2, 1, 1]);
        // SAFETY: two threads add to two values, and the host reads them only between replays.
        unsafe {
            let graph = Graph::builder(&device).kernel(launch().buffer(&dropped).value(1_u32));
            graph.kernel(launch().pinned(&total).value(10_u32)).build().unwrap()
        }
    };
    assert!(graph.is_captured());
    Stream::new(&device)
        .unwrap()
        .scope(|queue| (0..3).try_for_each(|_| queue.replay(&graph)))
        .unwrap();
    assert_eq!(*total, [41, 42]);
    Ok(())
}

fn two_streams_share_a_buffer_only_to_read() -> Outcome {
    let device = need::gpu()?;
    let buffer = DeviceBuffer::from_slice(&device, &[7_u8; 4]).unwrap();
    let (mut first, mut second) = (Stream::new(&device).unwrap(), Stream::new(&device).unwrap());
    let mut copy = [0; 4];
    let scope = first.scope(|queue| {
        queue.download(&buffer, &mut copy)?;
        assert_eq!(buffer.to_vec()?, [7; 4]);
        second.scope(|other| other.upload(&[1], &buffer))
    });
    assert!(matches!(scope, Err(Error::InUse { .. })));
    assert_eq!(copy, [7; 4]);
    second.scope(|queue| queue.upload(&[1], &buffer)).unwrap();
    assert_eq!(buffer.to_vec().unwrap(), [1, 7, 7, 7]);
    Ok(())
}

fn a_panic_in_a_scope_still_waits_for_the_work() -> Outcome {
    let device = need::gpu()?;
    let buffer = DeviceBuffer::from_slice(&device, &vec![9_u8; 256 << 20]).unwrap();
    let mut host = PinnedBuffer::zeros(&device, buffer.len()).unwrap();
    let mut stream = Stream::new(&device).unwrap();
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        stream.scope::<()>(|queue| {
            queue.download(&buffer, &mut host)?;
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(unwound.is_err());
    assert_eq!(host.last(), Some(&9));
    Ok(())
}

fn a_staged_upload_is_whole_at_any_size() -> Outcome {
    let device = need::gpu()?;
    let mut stream = Stream::new(&device).unwrap();
    let mut staging = None;
    for len in [0, 5, 1 << 20, 2_624_400, 20_000_001, 3 << 20] {
        let from = Vec::from_iter((0..len).map(|at: usize| ((at + len) % 251) as u8));
        let to = DeviceBuffer::zeros(&device, len + 1).unwrap();
        stream.scope(|queue| queue.upload_staged(&from, &mut staging, &to)).unwrap();
        assert!(to.to_vec().unwrap() == [&from[..], &[0]].concat(), "{len} bytes");
    }
    let small = DeviceBuffer::zeros(&device, 1 << 20).unwrap();
    let from = vec![1; 2 << 20];
    let refused = stream.scope(|queue| queue.upload_staged(&from, &mut staging, &small));
    assert!(matches!(refused, Err(Error::BufferTooSmall { .. })));
    Ok(())
}

fn mistakes_are_errors() -> Outcome {
    let device = need::gpu()?;
    assert_says!(Device::new(99).unwrap_err(), "there is no GPU 99", device.model().name);
    let buffer = DeviceBuffer::<u8>::zeros(&device, 2).unwrap();
    let too_long = Stream::new(&device).unwrap().scope(|queue| queue.upload(&[0; 3], &buffer));
    assert!(matches!(too_long, Err(Error::BufferTooSmall { needed: 3, len: 2, .. })));
    assert_says!(
        Module::from_ptx(&device, &PTX.replace("trap", "nonsense")).unwrap_err(),
        "nonsense"
    );
    assert_says!(Module::from_ptx(&device, "\x7fELF\x02").unwrap_err(), "not PTX");
    assert_says!(
        Module::from_ptx(&device, PTX).unwrap().kernel("absent").unwrap_err(),
        "\"absent\""
    );
    Ok(())
}
