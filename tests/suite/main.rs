//! Tests across the crates. docs/testing.md says what each group needs.
//!
//! A test returns early with `?` on a missing need, and then shows as ignored with the reason.

mod abi;
mod bert;
mod building;
mod cache;
mod care;
mod commands;
mod conformance;
mod deployment;
mod devices;
mod docs;
mod examples;
mod gate;
mod gpu;
mod injection;
mod int8;
mod jetson;
mod jpeg;
mod layers;
mod loading;
mod network;
mod plugins;
mod promised;
mod python;
mod releases;
mod serving;
mod session;
mod support;
mod trtexec;
mod yolo;

use support::Test;

fn main() -> std::process::ExitCode {
    let groups: &[&[Test]] = &[
        abi::TESTS,
        bert::answers::TESTS,
        bert::families::TESTS,
        bert::hub::TESTS,
        bert::models::TESTS,
        bert::serve::clients::TESTS,
        bert::serve::load::TESTS,
        bert::serve::own::TESTS,
        bert::serve::tei::TESTS,
        bert::vectors::TESTS,
        building::TESTS,
        cache::TESTS,
        care::TESTS,
        commands::TESTS,
        conformance::TESTS,
        deployment::TESTS,
        devices::TESTS,
        docs::TESTS,
        examples::TESTS,
        gate::TESTS,
        injection::TESTS,
        int8::TESTS,
        jetson::bench::TESTS,
        jetson::cameras::TESTS,
        jetson::emulated::TESTS,
        jetson::interface::TESTS,
        jetson::memory::TESTS,
        jetson::service::TESTS,
        jpeg::TESTS,
        layers::TESTS,
        loading::TESTS,
        network::TESTS,
        plugins::TESTS,
        promised::TESTS,
        python::TESTS,
        releases::TESTS,
        serving::TESTS,
        session::TESTS,
        trtexec::building::TESTS,
        trtexec::shared::TESTS,
        trtexec::timing::TESTS,
        yolo::exports::TESTS,
        yolo::counting::TESTS,
        yolo::formats::TESTS,
        yolo::frames::TESTS,
        yolo::jobs::TESTS,
        yolo::layouts::TESTS,
        yolo::library::TESTS,
        yolo::limits::TESTS,
        yolo::nvdec::TESTS,
        yolo::outputs::TESTS,
        yolo::page::TESTS,
        yolo::pictures::TESTS,
        yolo::secrets::TESTS,
        yolo::shards::TESTS,
        yolo::sizes::TESTS,
        yolo::sources::TESTS,
        yolo::streams::TESTS,
        yolo::tasks::TESTS,
        yolo::track::TESTS,
        yolo::val::TESTS,
        yolo::val_reference::TESTS,
        yolo::val_tasks::TESTS,
        yolo::video::TESTS,
        yolo::weights::TESTS,
        gpu::batcher::TESTS,
        gpu::bert::TESTS,
        gpu::building::TESTS,
        gpu::commands::TESTS,
        gpu::conformance::TESTS,
        gpu::cuda::TESTS,
        gpu::detect::TESTS,
        gpu::engine::TESTS,
        gpu::examples::TESTS,
        gpu::faults::TESTS,
        gpu::gate::TESTS,
        gpu::memory::TESTS,
        gpu::network::TESTS,
        gpu::plugins::TESTS,
        gpu::releases::TESTS,
        gpu::serving::TESTS,
        gpu::shapes::TESTS,
        gpu::sizes::TESTS,
        gpu::speed::TESTS,
        gpu::state::TESTS,
        gpu::tasks::TESTS,
        gpu::trtexec::TESTS,
        gpu::video::TESTS,
        gpu::weights::TESTS,
    ];
    support::run(groups.concat())
}

/// Other people's plans in the test data, and the releases that built them.
const FOREIGN_PLANS: [(&str, &str); 6] = [
    ("trt7.0.0-int8.trt", "7.0.0"),
    ("trt7.1.3-sm72.trt", "7.1.3"),
    ("trt8.2.1-jetson-nano.engine", "8.2.1"),
    ("trt8.6.1.plan", "8.6.1"),
    ("trt10.0.1-plugin.plan", "10.0.1"),
    ("trt10.15.1.engine", "10.15.1"),
];
