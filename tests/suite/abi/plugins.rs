//! The transcript of a plugin's whole life, which the double leads through the release's interfaces.

use std::{
    ffi::{CStr, c_char},
    sync::Mutex,
};

use trt_sys::{
    Flavor, Library,
    ffi::DataType,
    plugin::{
        self, Extents, Field, Layer, Made, Operand, Operation, Operator, PluginName, Shapes, Step,
    },
};

const F16: DataType = DataType::F16;
const F32: DataType = DataType::F32;
const I32: DataType = DataType::I32;

/// What the shim asked of Rust.
static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn heard(call: String) {
    HEARD.lock().unwrap().push(call);
}

struct Probe;

struct ProbeLayer(String);

fn made(name: &str) -> Option<Made> {
    let layer = Box::new(ProbeLayer(name.into()));
    Some(Made { layer, inputs: 2, outputs: 2, saved: b"kept\0\xff".into() })
}

// SAFETY: every layer has the same counts.
unsafe impl Operator for Probe {
    fn create(&self, layer: &str, fields: &[Field]) -> Option<Made> {
        for Field { name, kind, bytes } in fields {
            heard(format!("field {name} {kind:?} {}", bytes.escape_ascii()));
        }
        made(layer)
    }

    fn restore(&self, layer: &str, saved: &[u8]) -> Option<Made> {
        heard(format!("restore {}", saved.escape_ascii()));
        made(layer)
    }
}

fn shapes(inputs: &[Extents]) -> Vec<&[i64]> {
    inputs.iter().map(|shape| &shape.values[..]).collect()
}

impl Layer for ProbeLayer {
    fn output_types(&self, inputs: &[DataType], is_loose: bool) -> Option<Vec<DataType>> {
        heard(format!("types {inputs:?} {is_loose}"));
        Some(vec![F16, F32])
    }

    fn accepts(&self, types: &[DataType]) -> bool {
        [[F32, I32, F16, F32], [F16, I32, I32, F16]].iter().any(|all| all.starts_with(types))
    }

    fn output_shapes(&self, inputs: &[Extents]) -> Option<Shapes> {
        use Operation as O;
        heard(format!("shapes {:?}", shapes(inputs)));
        let step = |operation, first, second| Step { operation, first, second };
        let mut steps = vec![step(O::Input, 0, 0), step(O::Constant, 9, 0), step(O::Input, 0, 1)];
        let all = [O::Sum, O::Difference, O::Product, O::FloorDiv, O::CeilDiv, O::Min, O::Max];
        steps.extend(all.map(|operation| step(operation, 0, 1)));
        let outputs = [(2..10).collect(), vec![]].map(|values| Extents { values });
        Some(Shapes { steps, outputs: outputs.into() })
    }

    fn workspace(&self, inputs: &[Extents]) -> Option<usize> {
        heard(format!("workspace {:?}", shapes(inputs)));
        Some(5_000_000_000)
    }

    unsafe fn run(&self, tensors: &[Operand], workspace: u64, stream: usize) -> Option<()> {
        if stream != 0x30 {
            std::panic::resume_unwind(Box::new("a panic in a plugin goes no further"));
        }
        let show = |it: &Operand| format!("{:?} {:?} {:#x}", it.data_type, it.shape, it.address);
        heard(format!("run {} {workspace:#x}", Vec::from_iter(tensors.iter().map(show)).join(" ")));
        Some(())
    }

    fn fail(&self, why: &str) {
        heard(format!("fail {why}"));
    }
}

impl Drop for ProbeLayer {
    fn drop(&mut self) {
        heard(format!("drop {}", self.0));
        std::panic::resume_unwind(Box::new("nor does one in its drop"));
    }
}

/// # Safety
/// `double` is the double that `library` has loaded.
pub unsafe fn drive(library: &Library, double: &libloading::Library) {
    let is_8 = library.release().flavor != Flavor::Rtx && library.release().major == 8;
    // SAFETY: the double declares both so, and the first returns a C string.
    let (trace, drive) = unsafe {
        let trace = double.get::<extern "C" fn() -> *const c_char>(c"double_trace").unwrap();
        let trace = move || CStr::from_ptr(trace()).to_string_lossy().into_owned();
        (trace, double.get::<extern "C" fn()>(c"double_drive_plugin").unwrap())
    };
    let name = PluginName {
        name: "Probe".into(),
        version: "2".into(),
        space: "space".into(),
        attributes: ["f32", "i32", "text", "f16", "absent", "i64"].map(String::from).into(),
    };
    for is_new in [true, false] {
        assert_eq!(plugin::register(library, &name, Box::new(Probe)).unwrap(), is_new);
        assert_eq!(trace(), "registerCreator(Probe,2,space)");
    }

    drive();
    // TensorRT 8 asks for each output in turn.
    let asked = if is_8 { 2 } else { 1 };
    assert_eq!(
        trace(),
        format!(
            "addPlugin() {}output(f16 3 sum(n,9) sub(n,9) prod(n,9) floor(n,9) ceil(n,9) min(n,9) \
             max(n,9)) output(f32) formats(f32 i32 f16 f32) formats(f16 i32 i32 f16) timePlugin() \
             workspace(5000000000) ran(1) ran(0)",
            format!("constant(9) {}", "operation() ".repeat(7)).repeat(asked)
        )
    );
    assert_eq!(
        HEARD.lock().unwrap().join("; "),
        format!(
            "field f32 F32 abcd; field i32 I32 efghijkl; field text Text mn; field f16 Other ; {}{}\
             workspace [[8, 3], [5]]; restore kept\\x00\\xff; \
             run F32 [7, 3] 0x100 I32 [5] 0x200 F16 [7, 6] 0x300 F32 [] 0x400 0x500; \
             drop loaded; drop parsed",
            if is_8 { "" } else { "field i64 I64 pqrstuvw; " },
            format!("types [F32, I32] {is_8}; shapes [[-1, 3], [5]]; ").repeat(asked)
        )
    );
}

/// Whether a row of a table belongs to the interface that this major version is not given.
pub fn is_unused(major: u32, key: &str) -> bool {
    let of_8 = ["IPluginV2", "IPluginCreator::", "PluginVersion::"];
    major != 8 && (of_8.iter().any(|part| key.contains(part)) || key.ends_with(" IPluginCreator"))
}
