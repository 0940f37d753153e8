use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::tests::merged;

/// Nodes are like `f 1/3`, for self and total, and edges like `f>g 2`, or `f~g 2` if residual.
fn check(merged: &Merged, max_nodes: usize, expected: &str) {
    let CallGraph { nodes, edges, .. } = merged.call_graph(max_nodes);
    let edge = |edge: &CallEdge| {
        let [caller, callee] = [edge.caller, edge.callee].map(|at| &nodes[at].function);
        format!("{caller}{}{callee} {}", if edge.residual { '~' } else { '>' }, edge.value)
    };
    let node = |node: &CallNode| format!("{} {}/{}", node.function, node.own, node.total);
    let parts: Vec<_> = nodes.iter().map(node).chain(edges.iter().map(edge)).collect();
    assert_eq!(parts.join(", "), expected);
}

/// Draws the graph, and checks that its markup is balanced and all our own.
fn picture(merged: &Merged, max_nodes: usize) -> String {
    let svg = merged.call_graph_svg(max_nodes);
    let mut open = Vec::new();
    for piece in svg.split('<').skip(1) {
        let (tag, text) = piece.split_once('>').unwrap();
        let name = tag.split(' ').next().unwrap();
        assert!(!tag.contains("NaN") && !tag.contains("inf"), "{tag}");
        match name {
            "svg" | "style" | "g" | "title" | "text" => open.push(name),
            "rect" | "path" | "polygon" => assert!(tag.ends_with('/')),
            _ => assert_eq!(name.strip_prefix('/'), Some(open.pop().unwrap())),
        }
        let known = |rest: &str| {
            ["amp;", "lt;", "gt;", "quot;", "#39;"].iter().any(|e| rest.starts_with(e))
        };
        assert!(text.split('&').skip(1).all(known), "{text}");
        assert!(!text.contains(|c| matches!(c, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{ffff}')));
    }
    assert!(open.is_empty());
    svg
}

#[test]
fn recursion_counts_once_and_makes_no_loop() {
    check(&merged("f|g|f|g|f 7"), 9, "f 7/7, g 0/7, f>g 7, g>f 7");
    check(&merged("f|f|f|g 2"), 9, "f 0/2, g 2/2, f>g 2");
}

#[test]
fn a_budget_changes_no_value() {
    let merged = merged("a|x|b 5, a|y|b 4, a|x 1, b 1");
    check(&merged, 2, "a 0/10, b 10/10, a~b 9");
    check(&merged, 3, "a 0/10, b 10/10, x 1/6, a>x 6, x>b 5, a~b 4");
    check(&merged, 0, "");
}

#[test]
fn a_small_call_is_left_out_unless_it_is_the_largest_into_its_function() {
    let merged = merged("a|b 9000, a|c|b 1");
    check(&merged, 9, "a 0/9001, b 9001/9001, c 0/1, a>b 9000, a>c 1");
    assert!(picture(&merged, 9).contains("and 2 of 3 calls"));
}

#[test]
fn signs_and_fractions_are_kept() {
    let merged = Merged { divisor: 2, ..merged("p|up 3, p|down -8") };
    check(&merged, 9, "down -4/-4, p 0/-2.5, up 1.5/1.5, p>down -4, p>up 1.5");
    assert!(picture(&merged, 9).contains("Blue is negative."));
}

#[test]
fn an_empty_profile_is_a_heading() {
    for stacks in [" 0", " 5", "f 1, f -1"] {
        assert!(picture(&merged(stacks), 9).contains("There are no functions to draw."));
    }
    assert!(picture(&merged("f 1"), 0).contains("Showing 0 of 1 function (0.00% "));
}

#[test]
fn a_picture_stops_at_its_limit_and_says_so() {
    let stacks: Vec<_> = (0..250).map(|n| format!("f{n} 1")).collect();
    let svg = picture(&merged(&stacks.join(", ")), usize::MAX);
    assert_eq!(svg.matches("class=\"function\"").count(), MAX_DRAWN_NODES);
    assert!(svg.contains("Showing 200 of 250 functions (80.00% of all self values)"));
}

#[test]
fn names_units_and_notes_stay_text() {
    let mut merged = merged("m|<script>\"a\"&'b'\0\u{ffff}</script> 2");
    merged.summary.unit = "<b>&".into();
    merged.summary.notes = vec!["]]><i>\x1b".into()];
    let whole =
        "<title>&lt;script&gt;&quot;a&quot;&amp;&#39;b&#39;\u{fffd}\u{fffd}&lt;/script&gt;\n";
    assert!(picture(&merged, 9).contains(whole));
}

#[test]
fn long_names_are_shortened_and_wrapped() {
    for (name, expected) in [
        ("", ""),
        ("github.com/pingcap/tidb/server.(*clientConn).Run", "server.(*clientConn).Run"),
        ("github.com/go-chi/chi/v5.(*Mux).routeHTTP", "chi/v5.(*Mux).routeHTTP"),
        ("a::operator/(int)", "a::operator/(int)"),
        (
            "<core::slice::iter::Iter<T> as core::iter::traits::iterator::Iterator>::next",
            "<Iter<…> as Iterator>::|next",
        ),
        (
            "core::iter::range::<impl core::iter::Iterator for core::ops::Range<A>>::next",
            "core::iter::range::|<impl Iterator for |Range<…>>::next",
        ),
        (
            "rocksdb::DBImpl::Get(rocksdb::ReadOptions const&, std::vector<int>*)",
            "rocksdb::DBImpl::Get(…)",
        ),
    ] {
        assert_eq!(names::lines(name).join("|"), expected);
    }
    let lines = names::lines(&format!("{}.end", "長".repeat(9000)));
    assert!(lines.len() == 4 && lines[0].starts_with('…') && lines[3].ends_with("end"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_stacks_make_a_picture(
        names in prop::collection::vec(r"[a<>()\[\]:./&é長\x00\n-]{1,90}", 7),
        stacks in prop::collection::vec((prop::collection::vec(0usize..7, 0..7), -9i64..9), 1..9),
        max_nodes in 0usize..9,
    ) {
        let line = |(stack, value): &(Vec<usize>, i64)| {
            let stack: Vec<_> = stack.iter().map(|at| names[*at].as_str()).collect();
            format!("{} {value}", stack.join("|"))
        };
        picture(&merged(&stacks.iter().map(line).collect::<Vec<_>>().join(", ")), max_nodes);
    }
}
