use super::*;

const MAPS: &str = "MAPPED_LIBRARIES:\n\
        1000-2000 r--p 00000000 fe:00 7     /bin/tikv server\n\
        2000-9000 r-xp 00001000 fe:00 7     /bin/tikv server\n\
        a000-b000 rw-p 00000000 00:00 0\n";

/// The stacks as `root;+inlined;leaf objects bytes`, or the error.
fn check(stacks: &str, symbols: &str, expected: &str) {
    let symbols: HashMap<_, _> = symbol_reply(symbols).map(|(a, s)| (a, frames(s))).collect();
    let text = format!("heap_v2/524288\n  t*: 9: 99 [0: 0]\n  t0: 9: 99 [0: 0] main\n{stacks}");
    let described = Dump::parse(text.as_bytes()).map(|dump| {
        let profile = dump.profile(|at| symbols.get(&at).map_or(&[], Vec::as_slice)).unwrap();
        let lines = profile.samples().map(|sample| {
            let frames = sample.stack.iter().map(|id| &profile.frames()[*id]);
            let names = frames.map(|f| format!("{}{}", ["", "+"][f.inlined as usize], f.name()));
            let stack = names.collect::<Vec<_>>().join(";");
            format!("{stack} {} {}", sample.values[0], sample.values[1])
        });
        lines.collect::<Vec<_>>().join(", ")
    });
    assert_eq!(described.unwrap_or_else(|error| error.to_string()), expected);
}

#[test]
fn samples_are_scaled_as_jeprof_scales_them_and_threads_do_not_count_twice() {
    let stacks = "@ 0x1000 0x2000\n  t*: 2: 8192 [0: 0]\n  t7: 2: 8192 [0: 0]\n\
                      @ 0x3000\r\n  t*: 0: 0 [0: 0]\r\n";
    check(stacks, "0x1000 leaf\n0x1fff root", "root;leaf 257 1052677");
}

#[test]
fn inlined_functions_run_from_the_outermost_and_lose_their_hashes() {
    let symbols = "0x10 kv[c1f1a4ba060b9bfa]::inner::h0123456789abcdef--_ZN2DB5outerEv";
    check("@ 0x10\nt*: 1: 99999999 [0: 0]", symbols, "DB::outer();+kv::inner 1 99999999");
}

#[test]
fn the_allocator_is_left_out_even_where_it_is_inlined_into_its_caller() {
    let symbols = "0x10 prof_backtrace_impl\n0x1f imalloc--_rjem_je_malloc_default\n\
                       0x2f __rust_alloc--grow--fill\n0x3f main";
    check("@ 0x10 0x20 0x30 0x40\nt*: 1: 99999999 [0: 0]", symbols, "main;fill;+grow 1 99999999");
}

#[test]
fn code_without_a_name_is_shown_by_binary_and_offset() {
    let stacks = format!("@ 0x2010 0xa001\nt*: 1: 99999999 [0: 0]\n\n{MAPS}");
    check(&stacks, "0x2010 ??", "0xa000;tikv server+0x1010 1 99999999");
}

#[test]
fn a_damaged_dump_is_refused() {
    check("@ 0x10\n", "", "the jemalloc dump is truncated: its last stack has no counts");
    check("@ 0x10\nt*: 1: 81", "", "line 5 of the jemalloc dump is malformed");
    check("@ 0x10\n@ 0x20\n", "", "line 5 of the jemalloc dump is malformed");
    check("@ 0xzz\n", "", "line 4 of the jemalloc dump is malformed");
    let huge = format!("heap_v2/0\n@ 0x1\nt*: 1: {} [0: 0]", u64::MAX);
    assert!(Dump::parse(huge.as_bytes()).unwrap().profile(|_| &[]).is_err());
}

#[test]
fn the_layout_changes_with_the_code_and_not_with_the_heap() {
    let layout = |maps: &str| {
        Dump::parse(format!("heap_v2/1\n{maps}").as_bytes()).unwrap().layout().unwrap()
    };
    assert_eq!(layout(MAPS), layout(&MAPS.replace("a000-b000", "a000-f000")));
    assert_ne!(layout(MAPS), layout(&MAPS.replace("2000-9000", "3000-a000")));
    assert_ne!(layout(MAPS), layout(&MAPS.replace(" 7 ", " 8 ")));
}
