//! Writes small recordings from lines of text.

use std::collections::BTreeMap;

/// `*` marks a pooled field, and `[` an array. A class's id is its position plus 2.
const CLASSES: [&str; 28] = [
    "long",
    "int",
    "boolean",
    "float",
    "java.lang.String",
    "Symbol string:java.lang.String",
    "Class name:*Symbol",
    "Thread javaName:java.lang.String virtual:boolean",
    "Method type:*Class name:*Symbol descriptor:*Symbol",
    "Frame method:*Method lineNumber:int type:*Symbol",
    "Trace truncated:boolean frames:[Frame",
    "jdk.ActiveRecording load:float",
    "jdk.ActiveSetting startTime:long id:long name:java.lang.String value:java.lang.String",
    "jdk.ThreadStart thread:*Thread",
    "jdk.JVMInformation javaArguments:java.lang.String",
    "jdk.ExecutionSample startTime:long sampledThread:*Thread stackTrace:*Trace state:*Symbol \
     spanId:long spanName:long contextId:long traceIdHi:long traceIdLo:long",
    "jdk.NativeMethodSample stackTrace:*Trace",
    "profiler.WallClockSample stackTrace:*Trace samples:int",
    "jdk.ObjectAllocationSample startTime:long eventThread:*Thread objectClass:*Class weight:long",
    "jdk.ObjectAllocationInNewTLAB objectClass:*Class allocationSize:long tlabSize:long",
    "jdk.ObjectAllocationOutsideTLAB allocationSize:long",
    "profiler.LiveObject allocationSize:long",
    "jdk.JavaMonitorEnter duration:long",
    "jdk.ThreadPark duration:long",
    "jdk.CPUTimeSample stackTrace:*Trace samplingPeriod:long",
    "jdk.CPUTimeSamplesLost lostSamples:int",
    "profiler.Malloc size:long",
    "jdk.ThreadSleep duration:long",
];

pub const START: i64 = 1_700_000_000_000_000_000;

fn varint(out: &mut Vec<u8>, value: i64) {
    let mut value = value as u64;
    for _ in 0..8 {
        if value < 0x80 {
            break;
        }
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn string(out: &mut Vec<u8>, text: &str) {
    // UTF-8 and UTF-16 by turns.
    if text.len().is_multiple_of(2) {
        out.push(3);
        varint(out, text.len() as i64);
        out.extend(text.as_bytes());
    } else {
        out.push(4);
        varint(out, text.encode_utf16().count() as i64);
        text.encode_utf16().for_each(|unit| varint(out, unit.into()));
    }
}

fn event(out: &mut Vec<u8>, class: i64, fields: &[u8]) {
    // The JDK pads sizes too.
    let size = fields.len() + 5;
    out.extend([0, 7, 14].map(|shift| (size >> shift) as u8 | 0x80));
    out.extend([(size >> 21) as u8, class as u8]);
    out.extend(fields);
}

struct Writer<'a> {
    classes: Vec<&'a str>,
    /// By class and text, the key and the encoded value.
    pools: BTreeMap<(i64, String), (i64, Vec<u8>)>,
}

impl<'a> Writer<'a> {
    /// A class may be named by the end of its name.
    fn id(&self, name: &str) -> i64 {
        let names = || self.classes.iter().map(|class| class.split(' ').next().unwrap());
        let exact = names().position(|own| own == name);
        exact.or_else(|| names().position(|own| own.ends_with(name))).unwrap() as i64 + 2
    }

    fn fields(&self, id: i64) -> Vec<(&'a str, &'a str)> {
        let fields = self.classes[id as usize - 2].split(' ').skip(1);
        fields.map(|field| field.split_once(':').unwrap()).collect()
    }

    fn value(&mut self, out: &mut Vec<u8>, class: &str, text: &str) {
        match class {
            _ if class.starts_with('*') && text.is_empty() => out.push(0),
            _ if class.starts_with('*') => {
                let mut bytes = Vec::new();
                self.value(&mut bytes, &class[1..], text);
                let (entry, next) = ((self.id(&class[1..]), text.into()), self.pools.len() + 1);
                varint(out, self.pools.entry(entry).or_insert((next as i64, bytes)).0);
            }
            "long" | "int" | "boolean" => match text.parse() {
                Err(_) if !text.is_empty() => varint(out, self.id(text)),
                number => varint(out, number.unwrap_or(0)),
            },
            "float" => out.extend([0; 4]),
            "java.lang.String" | "Symbol" => string(out, text),
            "Class" => self.value(out, "*Symbol", text),
            "Thread" => {
                string(out, text);
                out.push(text.starts_with("virtual").into());
            }
            "Method" => {
                let (class, name) = text.rsplit_once('.').unwrap();
                self.value(out, "*Class", class);
                self.value(out, "*Symbol", name);
                self.value(out, "*Symbol", if class.ends_with(".so") { "()L;" } else { "()V" });
            }
            // Root first, as in `...;a/B.run:7;+a/B.inlined:9`.
            "Trace" => {
                let frames = text.trim_start_matches("...;");
                out.extend([(frames != text).into(), frames.split(';').count() as u8]);
                for frame in frames.rsplit(';') {
                    let (method, line) = frame.split_once(':').unwrap_or((frame, "-1"));
                    self.value(out, "*Method", method.trim_start_matches('+'));
                    varint(out, i64::from(line.parse::<i32>().unwrap() as u32));
                    self.value(
                        out,
                        "*Symbol",
                        if frame.starts_with('+') { "Inlined" } else { "JIT" },
                    );
                }
            }
            _ => {}
        }
    }

    fn metadata(&self) -> Vec<u8> {
        let (mut strings, mut tree) = (Vec::new(), Vec::new());
        let mut element = |name: &str, attributes: &[(&str, String)], children: usize| {
            let mut index = |text: &str| {
                strings.push(text.to_owned());
                strings.len() as i64 - 1
            };
            varint(&mut tree, index(name));
            tree.push(attributes.len() as u8);
            for (key, value) in attributes {
                varint(&mut tree, index(key));
                varint(&mut tree, index(value));
            }
            varint(&mut tree, children as i64);
        };
        element("root", &[], 1);
        element("metadata", &[], self.classes.len());
        for (class, id) in self.classes.iter().zip(2..) {
            let (name, fields) = (class.split(' ').next().unwrap(), self.fields(id));
            element("class", &[("name", name.into()), ("id", id.to_string())], fields.len());
            for (name, class) in fields {
                let id = self.id(class.trim_start_matches(['*', '[']));
                let mut attributes = vec![("name", name.into()), ("class", id.to_string())];
                attributes.extend(class.starts_with('*').then(|| ("constantPool", "true".into())));
                attributes.extend(class.starts_with('[').then(|| ("dimension", "1".into())));
                element("field", &attributes, 0);
            }
        }
        let mut out = vec![0; 3];
        varint(&mut out, strings.len() as i64);
        strings.iter().for_each(|text| string(&mut out, text));
        [out, tree].concat()
    }
}

/// Two seconds, from `second` after [`START`], in ticks of a microsecond.
///
/// A line is `Event field=value ...`, or `set Event name=value ...` for settings, or `class ...`
/// for one more class. In a value, `~` is a space.
pub fn chunk(second: i64, lines: &[&str]) -> Vec<u8> {
    let extra = lines.iter().filter_map(|line| line.strip_prefix("class "));
    let classes = CLASSES.into_iter().chain(extra).collect();
    let mut writer = Writer { classes, pools: BTreeMap::new() };
    let lines = lines.iter().flat_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        ["class", ..] => vec![],
        ["set", id, ref settings @ ..] => (settings.iter())
            .map(|pair| format!("ActiveSetting id={id} name={}", pair.replace('=', " value=")))
            .collect(),
        _ => vec![line.to_string()],
    });
    let mut body = Vec::new();
    event(&mut body, 0, &writer.metadata());
    for line in lines {
        let id = writer.id(line.split(' ').next().unwrap());
        let given: BTreeMap<_, _> = line.split(' ').filter_map(|p| p.split_once('=')).collect();
        let mut bytes = Vec::new();
        for (name, class) in writer.fields(id) {
            writer.value(&mut bytes, class, &given.get(name).unwrap_or(&"").replace('~', " "));
        }
        event(&mut body, id, &bytes);
    }
    let pools_at = 68 + body.len() as i64;
    let mut pools = vec![0; 4];
    varint(&mut pools, writer.pools.len() as i64);
    for ((class, _), (key, bytes)) in &writer.pools {
        pools.extend([*class as u8, 1]);
        varint(&mut pools, *key);
        pools.extend(bytes);
    }
    event(&mut body, 1, &pools);
    let start = START + second * 1_000_000_000;
    let words = [68 + body.len() as i64, pools_at, 68, start, 2_000_000_000, 0, 1_000_000];
    [b"FLR\0\0\x02\0\x01", words.map(i64::to_be_bytes).as_flattened(), &[0, 0, 0, 1], &body]
        .concat()
}
