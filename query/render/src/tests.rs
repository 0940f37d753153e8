use flamelake_api::query::Per;
use flamelake_model::tree::TreeSum;
use flamelake_model::{Frame, Kind};

use super::*;

/// Stacks are like `main|work 7, main 1`.
pub(crate) fn merged(stacks: &str) -> Merged {
    let mut sum = TreeSum::default();
    for (stack, value) in stacks.split(", ").map(|line| line.rsplit_once(' ').unwrap()) {
        let frames: Vec<_> =
            stack.split('|').filter(|name| !name.is_empty()).map(Frame::named).collect();
        sum.add_stack(&frames, value.parse().unwrap());
    }
    let tree = sum.finish();
    let summary = Summary {
        type_name: "samples".into(),
        unit: "count".into(),
        rate_unit: "count/s".into(),
        kind: Some(Kind::Delta),
        total: Some(tree.total() as i64),
        ..Summary::default()
    };
    Merged { tree, divisor: 1, summary }
}

fn over(seconds: f64, mut merged: Merged) -> Merged {
    merged.summary.rate_seconds = Some(seconds);
    merged
}

fn check_top(stacks: &str, expected: &str) {
    let rows = merged(stacks).top(false, usize::MAX).unwrap().rows;
    let rows = rows.iter().map(|row| format!("{} {}/{}", row.function, row.own, row.total));
    assert_eq!(rows.collect::<Vec<_>>().join(", "), expected);
}

fn outline(nodes: &[FlameNode]) -> String {
    let node = |node: &FlameNode| {
        let base = node.base_total.map(|total| format!("{total}>")).unwrap_or_default();
        format!("{}{} {base}{}", ".".repeat(node.level as usize), node.name, node.total)
    };
    nodes.iter().map(node).collect::<Vec<_>>().join(", ")
}

#[test]
fn recursion_counts_once_in_a_total() {
    check_top("f|g|f 7", "f 7/7, g 0/7");
    check_top("f|f|f 1, f|f 2, g|f|g|f 4", "f 7/7, g 0/4");
}

#[test]
fn recursion_counts_once_in_a_call() {
    let dot = merged("f|g|f|g|f 7").dot(80);
    assert!(
        dot.contains("n0 -> n1 [label=\" 7\"") && dot.contains("n1 -> n0 [label=\" 7\""),
        "{dot}"
    );
}

#[test]
fn a_call_through_functions_left_out_is_dashed() {
    let dot = merged("a|x|b 5, a|y|b 5").dot(2);
    assert!(dot.contains("n0 -> n1 [label=\" 10\", penwidth=6.0, style=dashed]"), "{dot}");
}

#[test]
fn shares_follow_weights_not_the_number_of_samples() {
    let rows = merged("a 1, b 99").top(false, 9).unwrap().rows;
    assert_eq!(rows.iter().map(|row| row.self_share).collect::<Vec<_>>(), [0.99, 0.01]);
}

#[test]
fn signed_values_keep_their_growth_shrinkage_and_net() {
    let stacks = "p|grew 8, p|shrank -3";
    check_top(stacks, "grew 8/8, shrank -3/-3, p 0/5");
    let nodes = merged(stacks).flame_graph(9).unwrap().nodes;
    assert_eq!(
        (outline(&nodes).as_str(), nodes[0].width),
        ("total 5, .p 5, ..grew 8, ..shrank -3", 11.0)
    );
    // Values that cancel out in a parent must not hide what is below it.
    let cut = merged("p|grew 8, p|shrank -8, q 1").flame_graph(3).unwrap();
    assert_eq!(outline(&cut.nodes), "total 1, .p 0, ..grew 8, ..shrank -8, .(other) 1");
}

#[test]
fn samples_without_a_stack_are_listed() {
    check_top(" 4, f 1", "[no stack] 4/4, f 1/1");
    assert_eq!(merged(" 4, f 1").folded().unwrap(), "[no stack] 4\nf 1\n");
}

#[test]
fn every_node_within_any_budget_has_its_whole_value() {
    let merged = merged("m|a|x 5, m|a|y 1, m|a 2, m|b|z 3, m|c 1, n 4");
    let whole = merged.flame_graph(usize::MAX).unwrap().nodes;
    for budget in 0..whole.len() {
        let nodes = merged.flame_graph(budget).unwrap().nodes;
        assert_eq!(nodes.iter().filter(|node| !node.other).count(), budget + 1);
        assert!(nodes.iter().all(|node| node.other || whole.contains(node)));
        assert_eq!(nodes.iter().map(|node| node.own).sum::<i64>(), 16);
    }
    let expected = "total 16, .m 12, ..a 8, ...x 5, ...(other) 1, ..(other) 4, .n 4";
    assert_eq!(outline(&merged.flame_graph(4).unwrap().nodes), expected);
}

#[test]
fn small_averages_add_up_instead_of_rounding_away() {
    let stacks: Vec<_> = (0..10).map(|n| format!("m|f{n} 3")).collect();
    let merged = Merged { divisor: 10, ..merged(&stacks.join(", ")) };
    assert_eq!(merged.flame_graph(99).unwrap().nodes[1].total, 3);
    assert_eq!(merged.folded().unwrap().lines().count(), 3);
}

#[test]
fn a_sum_too_large_to_show_is_an_error() {
    let merged = merged(&format!("m|a {0}, m|b {0}", i64::MAX));
    assert_eq!(merged.flame_graph(9), Err(Overflow));
    assert_eq!(merged.top(false, 9), Err(Overflow));
}

#[test]
fn a_parent_that_grew_through_its_child_shows_it_in_total_only() {
    let comparison = Comparison::new(merged("p|c 4"), merged("p|c 9"), true, Per::Total);
    let parent = &comparison.table(false, 9).unwrap().rows[1];
    assert_eq!(
        (parent.function.as_str(), parent.self_change, parent.total_change),
        ("p", 0.0, 5.0)
    );
    let svg = comparison.flame_graph(9).unwrap().svg();
    assert!(
        svg.contains("Coloured by the change in total")
            && svg.contains("p\ntotal +5 (4 to 9)\nself 0")
    );
}

#[test]
fn windows_of_different_lengths_compare_by_rate() {
    let (base, current) =
        (over(70.0, merged("same 700, up 70")), over(10.0, merged("same 100, up 30")));
    let changes = |absolute| {
        let rows = Comparison::new(base.clone(), current.clone(), absolute, Per::Total)
            .table(false, 9)
            .unwrap()
            .rows;
        rows.iter().map(|row| format!("{} {}", row.function, row.self_change)).collect::<Vec<_>>()
    };
    assert_eq!(changes(false), ["up 2", "same 0"]);
    assert_eq!(changes(true), ["same -600", "up -40"]);
}

#[test]
fn a_diff_is_cut_after_the_sides_are_joined() {
    let comparison =
        Comparison::new(merged("a 100, b 1, c 2"), merged("a 1, b 100, c 2"), true, Per::Total);
    let nodes = comparison.flame_graph(2).unwrap().nodes;
    assert_eq!(outline(&nodes), "total 103>103, .a 100>1, .b 1>100, .(other) 2>2");
}

#[test]
fn a_side_without_data_is_not_taken_for_zero() {
    let mut nothing = merged(" 0");
    nothing.summary.total = None;
    let comparison = Comparison::new(nothing, merged("a 1"), false, Per::Total);
    assert_eq!(comparison.table(false, 9).unwrap().rows, []);
    assert_eq!(comparison.flame_graph(9).unwrap().nodes, []);
}

#[test]
fn names_stay_one_frame_and_stay_text() {
    let merged = merged("m|<[u8; 32] as T>::\"f\"\n&\\ 2");
    assert_eq!(merged.folded().unwrap(), "m;<[u8: 32] as T>::\"f\" &\\ 2\n");
    assert!(
        merged
            .flame_graph(9)
            .unwrap()
            .svg()
            .contains("&lt;[u8; 32] as T&gt;::&quot;f&quot;\n&amp;\\")
    );
    assert!(merged.dot(9).contains(r#"label="<[u8; 32] as T>::\"f\" &amp;\\\nself"#));
}

#[test]
fn a_zoom_spends_the_budget_below_a_node_and_other_opens_too() {
    let merged = merged("a|b|c 50, a|b|d 9, a|e|f 4, a|g|h 2, a|i 1, z 30");
    let zoomed = |id: &str| merged.zoomed_flame_graph(2, id).unwrap().nodes;
    let whole = zoomed("");
    assert_eq!(outline(&whole), "total 96, .a 66, ..b 59, ...(other) 59, ..(other) 7, .(other) 30");
    assert_eq!(
        outline(&zoomed(&whole[2].id.to_string())),
        "total 96, .a 66, ..b 59, ...c 50, ...d 9"
    );
    let rest = zoomed(&whole[4].id.to_string());
    assert_eq!(outline(&rest), "total 96, .a 66, ..(other) 7, ...e 4, ....f 4, ...(other) 3");
    assert_eq!(rest[2].id, whole[4].id);
    assert_eq!(
        outline(&zoomed(&rest[5].id.to_string())),
        "total 96, .a 66, ..(other) 3, ...g 2, ....h 2, ...(other) 1"
    );
    for unknown in ["123", "zz", "123-1"] {
        assert_eq!(zoomed(unknown), whole);
    }
}

#[test]
fn a_tree_rooted_at_a_function_has_that_functions_total() {
    let mut merged = merged("main|f|g|f|h 5, main|x|f|g 2, main|g 9");
    merged.tree = merged.tree.rooted_at("f");
    let nodes = merged.flame_graph(99).unwrap().nodes;
    assert_eq!(outline(&nodes), "total 7, .f 7, ..g 7, ...f 5, ....h 5");
}

#[test]
fn a_change_is_put_down_to_the_function_that_explains_it() {
    let causes = |before: &str, after: &str| {
        Comparison::new(merged(before), merged(after), true, Per::Total).causes().join(" ")
    };
    let calm = "main|serve|parse 50, main|serve|log|hash 30, main|flush 20";
    assert_eq!(causes(calm, calm), "");
    assert_eq!(causes(calm, &format!("{calm}, main|serve|check|each|hash 40")), "check");
    assert_eq!(causes(&format!("{calm}, main|serve|check|each|hash 40"), calm), "check");
    assert_eq!(
        causes(calm, &format!("{calm}, main|serve|parse 100, main|flush -15")),
        "parse flush"
    );
    assert_eq!(causes(calm, &format!("{calm}, main|flush 1")), "");
    assert_eq!(causes("work|a 10, work|b 10", "work|a 8, work|b 8, work|check 30"), "check");
    for glue in ["core::iter::for_each|serve::{{closure}}", "serve.func1", "A.lambda$serve$0"] {
        assert_eq!(causes(calm, &format!("{calm}, main|serve|{glue}|check 40")), "check");
    }
    assert_eq!(causes(calm, &format!("{calm}, main|serve|serve.func1 40")), "serve.func1");
}

#[test]
fn a_zoomed_export_holds_the_stacks_that_are_on_screen() {
    let whole = merged("a 1, a|b|c 8, a|b 2, a|d 4, a|e|c 3, f 5");
    let nodes = whole.flame_graph(3).unwrap().nodes;
    let export = |zoom: &str| {
        let mut part = whole.clone();
        part.keep_zoomed(zoom, false, None).unwrap();
        part.folded().unwrap().replace('\n', ", ")
    };
    let id = |name: &str, level| {
        nodes.iter().find(|n| n.name == name && n.level == level).unwrap().id.to_string()
    };
    assert_eq!(export(&id("b", 2)), "a;b 2, a;b;c 8, ");
    assert_eq!(export(&id("(other)", 2)), "a;d 4, a;e;c 3, ");
    assert_eq!(export(&id("(other)", 1)), "f 5, ");
    assert_eq!(export("123"), export(""));
}

#[test]
fn folding_recursion_changes_no_functions_figures() {
    let whole = merged("f|f|f|g 1, f|g|g|f 2, f|f 4");
    let folded = Merged { tree: whole.tree.without_recursion(), ..whole.clone() };
    assert_eq!(folded.folded().unwrap(), "f 4\nf;g 1\nf;g;f 2\n");
    assert_eq!(folded.top(false, 9), whole.top(false, 9));
}
