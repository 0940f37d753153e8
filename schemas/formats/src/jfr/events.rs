//! Turns a recording's events into values, chunk by chunk.

use std::collections::BTreeSet;

use flamelake_model::frame::base_name;
use flamelake_model::limits::{MAX_ENTRIES, MAX_NAME_BYTES, within};
use flamelake_model::measure::{
    ALLOC_OBJECTS, ALLOC_SPACE, BLOCK_COUNT, BLOCK_DELAY, CPU, INUSE_OBJECTS, INUSE_SPACE,
    MUTEX_COUNT, MUTEX_DELAY, NATIVE_ALLOC_SPACE,
};
use foldhash::{HashMap, HashSet};

use super::chunk::{Chunk, Key, Record};
use super::contexts::Contexts;
use super::settings::{Event, LEFT_OUT, Settings, Tick};
use super::symbols::{Symbols, thread};
use super::tally::{Site, Tally};
use crate::{Hints, JfrError};

/// Neither CPU nor wall-clock time: see [`Event::Native`].
const NATIVE_SAMPLES: &str = "native_samples";

/// Each is an amount, and a count of the things that make it up.
type Pair = [&'static str; 2];
const ALLOC: Pair = [ALLOC_SPACE, ALLOC_OBJECTS];
const INUSE: Pair = [INUSE_SPACE, INUSE_OBJECTS];
const MUTEX: Pair = [MUTEX_DELAY, MUTEX_COUNT];
const BLOCK: Pair = [BLOCK_DELAY, BLOCK_COUNT];

/// What is known before a chunk's events are added up.
#[derive(Default)]
struct Survey {
    settings: Option<Settings>,
    /// Has events of this kind.
    found: HashSet<Event>,
    left_out: BTreeSet<&'static str>,
    /// In ticks: what a sample of CPU time stands for when none was merged into it.
    cpu_period: Option<i64>,
    started: HashSet<Option<Key>>,
    /// By thread, the time of its first allocation sample.
    first_allocations: HashMap<Option<Key>, i64>,
}

#[derive(Clone, Copy)]
enum EventRole {
    Setting,
    Jvm,
    ThreadStart,
    Event(Event),
    LeftOut(&'static str),
}

pub struct Recording<'a> {
    contexts: &'a Contexts,
    hints: &'a Hints,
    /// Kept, since async-profiler writes them only into its first chunk.
    settings: Settings,
    /// The threads whose next allocation sample counts only what was allocated while recording.
    settled: HashSet<Option<Key>>,
    pub tally: Tally,
    /// The main class or jar.
    pub program: Option<String>,
    pub left_out: BTreeSet<&'static str>,
}

impl<'a> Recording<'a> {
    pub fn new(contexts: &'a Contexts, hints: &'a Hints) -> Self {
        let (settings, settled, tally, program, left_out) = Default::default();
        Self { contexts, hints, settings, settled, tally, program, left_out }
    }

    pub fn add(&mut self, chunk: &Chunk<'_>) -> Result<(), JfrError> {
        let mut symbols = Symbols::new(chunk, self.contexts, &mut self.tally);
        let mut survey = survey(chunk, &mut symbols, &mut self.program)?;
        if let Some(mut settings) = survey.settings {
            settings.sort();
            self.settings = settings;
        }
        let (settings, hints) = (&self.settings, self.hints);
        let recorded = |event| settings.enabled.contains(&event) || survey.found.contains(&event);
        // Both describe the same allocations. The TLAB events are not throttled, and have sizes.
        let from_tlabs = survey.found.contains(&Event::InNewTlab) || !recorded(Event::Allocation);
        expect(symbols.tally, settings, hints, from_tlabs, recorded);

        self.left_out.append(&mut survey.left_out);
        self.settled.extend(survey.started);
        // A thread's first sample weighs all that it has allocated since it started, maybe days
        // ago. A virtual thread's weights are its carrier's, which the event does not name.
        let mut stale = HashMap::default();
        for (thread, at) in survey.first_allocations.drain() {
            if self.settled.insert(thread) && !symbols.is_virtual(thread)? {
                stale.insert(thread, at);
            }
        }
        within(self.settled.len(), MAX_ENTRIES, "threads")?;

        let nanos_a_tick = 1e9 / chunk.header.ticks_a_second as f64;
        chunk.events(Event::named, |kind, event| {
            let at = event.number("startTime").unwrap_or(0);
            match kind {
                // Both describe the same CPU time.
                Event::Execution if survey.cpu_period.is_some() => return Ok(()),
                Event::Allocation if from_tlabs => return Ok(()),
                Event::Allocation if stale.get(&thread(event)) == Some(&at) => {
                    stale.remove(&thread(event));
                    return Ok(());
                }
                Event::InNewTlab | Event::OutsideTlab if !from_tlabs => return Ok(()),
                _ => {}
            }
            let site = symbols.site(event)?;
            let state = symbols.text(event, "state")?;
            let mut add = Adder { tally: symbols.tally, site };
            match kind {
                Event::Execution => add.ticks(settings.execution_tick(at, &state, hints), 1),
                Event::CpuTime => {
                    add.tally.add(CPU, site, amount(event, "samplingPeriod")? as f64 * nanos_a_tick)
                }
                Event::CpuTimeLost => {
                    let period = survey.cpu_period.unwrap_or(0) as f64 * nanos_a_tick;
                    add.tally.add(CPU, site, amount(event, "lostSamples")? as f64 * period)
                }
                Event::Malloc => add.tally.add(
                    NATIVE_ALLOC_SPACE,
                    site,
                    settings.malloced(amount(event, "size")?),
                ),
                Event::Wall => add.ticks(settings.wall_tick(hints), amount(event, "samples")?),
                Event::Native => add.ticks((NATIVE_SAMPLES, None), 1),
                Event::Allocation => {
                    add.tally.add(ALLOC_SPACE, site, amount(event, "weight")? as f64)
                }
                Event::InNewTlab | Event::OutsideTlab => {
                    let size = amount(event, "allocationSize")?;
                    let in_tlab = kind == Event::InNewTlab;
                    let taken = if in_tlab { amount(event, "tlabSize")? } else { size };
                    add.pair(ALLOC, settings.allocated(size, taken), size as f64)
                }
                Event::Live => {
                    let size = amount(event, "allocationSize")?;
                    add.pair(INUSE, settings.sampled(size), size as f64)
                }
                Event::MonitorEnter | Event::Park | Event::MonitorWait => {
                    // Processors' counters can disagree a little, and make a short wait negative.
                    let ticks = event.number("duration").ok_or(NO_VALUE)?.max(0);
                    let nanos = ticks as f64 * nanos_a_tick;
                    let pair = if kind == Event::MonitorEnter { MUTEX } else { BLOCK };
                    add.pair(pair, settings.waited(nanos), nanos)
                }
            }
        })
    }
}

const NO_VALUE: JfrError = JfrError::Damaged("an event's value is missing or negative");

fn amount(event: &Record<'_>, field: &str) -> Result<i64, JfrError> {
    event.number(field).filter(|amount| *amount >= 0).ok_or(NO_VALUE)
}

struct Adder<'a> {
    tally: &'a mut Tally,
    site: Site,
}

impl Adder<'_> {
    fn ticks(&mut self, (name, period): Tick, count: i64) -> Result<(), JfrError> {
        self.tally.note_period(name, period.unwrap_or(0));
        self.tally.add(name, self.site, count as f64 * period.unwrap_or(1) as f64)
    }

    /// An event of size `own` that stands for `weight` stands for `weight / own` like it.
    fn pair(&mut self, [amount, count]: Pair, weight: f64, own: f64) -> Result<(), JfrError> {
        self.tally.add(amount, self.site, weight)?;
        self.tally.add(count, self.site, if own > 0.0 { weight / own } else { 1.0 })
    }
}

fn survey(
    chunk: &Chunk<'_>,
    symbols: &mut Symbols<'_>,
    program: &mut Option<String>,
) -> Result<Survey, JfrError> {
    let mut survey = Survey::default();
    let pick = |class: &str| match class {
        "jdk.ActiveSetting" => Some(EventRole::Setting),
        "jdk.JVMInformation" => Some(EventRole::Jvm),
        "jdk.ThreadStart" => Some(EventRole::ThreadStart),
        _ => Event::named(class)
            .map(EventRole::Event)
            .or_else(|| LEFT_OUT.into_iter().find(|own| *own == class).map(EventRole::LeftOut)),
    };
    chunk.events(pick, |role, event| {
        let at = event.number("startTime").unwrap_or(0);
        match role {
            EventRole::Setting => {
                let class = event.number("id").and_then(|id| chunk.classes.get(&id));
                let class = class.map_or("", |class| &class.name);
                let (name, value) = (symbols.text(event, "name")?, symbols.text(event, "value")?);
                survey.settings.get_or_insert_default().set(at, class, &name, &value)?;
            }
            EventRole::Jvm => *program = program_name(&symbols.text(event, "javaArguments")?),
            EventRole::ThreadStart => _ = survey.started.insert(event.key("thread")),
            EventRole::LeftOut(class) => _ = survey.left_out.insert(class),
            EventRole::Event(kind) => {
                survey.found.insert(kind);
                if kind == Event::CpuTime {
                    let period = amount(event, "samplingPeriod")?;
                    survey.cpu_period =
                        Some(survey.cpu_period.map_or(period, |least| least.min(period)));
                }
                if kind == Event::Allocation {
                    let first = survey.first_allocations.entry(thread(event)).or_insert(at);
                    *first = at.min(*first);
                }
            }
        }
        Ok(within(survey.started.len() + survey.first_allocations.len(), MAX_ENTRIES, "threads")?)
    })?;
    Ok(survey)
}

/// Declares the types that a chunk recorded, so that a quiet one is zero and not missing.
fn expect(
    tally: &mut Tally,
    settings: &Settings,
    hints: &Hints,
    from_tlabs: bool,
    recorded: impl Fn(Event) -> bool,
) {
    if settings.enabled.contains(&Event::Execution) {
        tally.expect(settings.execution_tick(i64::MAX, "", hints).0);
    }
    if settings.samples_wall_clock() {
        tally.expect(settings.wall_tick(hints).0);
    }
    if !from_tlabs {
        tally.expect(ALLOC_SPACE);
        tally.objects_unknown = true;
    }
    let pairs = [
        (Event::InNewTlab, ALLOC),
        (Event::MonitorEnter, MUTEX),
        (Event::Park, BLOCK),
        (Event::MonitorWait, BLOCK),
    ];
    for (_, names) in pairs.into_iter().filter(|(event, _)| recorded(*event)) {
        names.into_iter().for_each(|name| tally.expect(name));
    }
    if recorded(Event::Live) {
        INUSE.into_iter().for_each(|name| tally.restart(name));
    }
}

fn program_name(arguments: &str) -> Option<String> {
    let end = arguments.bytes().chain([b' ']).take(MAX_NAME_BYTES).position(|byte| byte == b' ')?;
    let name = base_name(&arguments[..end]);
    (!name.is_empty() && !name.contains(char::is_control)).then(|| name.to_owned())
}
