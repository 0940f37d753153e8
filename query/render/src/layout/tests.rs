use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SLACK: f64 = 0.01;

fn arrows(list: impl IntoIterator<Item = (usize, usize, i64)>) -> Vec<Arrow> {
    let arrow = |(from, to, weight)| Arrow {
        from,
        to,
        weight,
        label_width: 40.0,
        head_length: 7.0 + weight as f64 / 4.0,
    };
    list.into_iter().filter(|(from, to, _)| from != to).map(arrow).collect()
}

/// How far a point lies outside a box. Negative inside it.
fn outside(rect: &Rect, point: Point) -> f64 {
    let across = (point.x - rect.centre.x).abs() - rect.size.width / 2.0;
    across.max((point.y - rect.centre.y).abs() - rect.size.height / 2.0)
}

fn points_along(route: &Route) -> Vec<Point> {
    let mut points = vec![route.start];
    for &[b, c, d] in &route.curves {
        let a = *points.last().unwrap();
        points.extend((1..=6).map(|step| {
            let (t, u) = (f64::from(step) / 6.0, f64::from(6 - step) / 6.0);
            let mix = |a, b, c, d| u * u * u * a + 3.0 * u * t * (u * b + t * c) + t * t * t * d;
            Point { x: mix(a.x, b.x, c.x, d.x), y: mix(a.y, b.y, c.y, d.y) }
        }));
    }
    points
}

/// Lays a graph out, and checks what must hold for every one.
fn check(sizes: &[Size], arrows: &[Arrow]) -> Layout {
    let layout = layout(sizes, arrows);
    let Layout { size, boxes, routes } = &layout;
    let page = Rect { centre: Point { x: size.width / 2.0, y: size.height / 2.0 }, size: *size };
    assert_eq!((boxes.len(), routes.len()), (sizes.len(), arrows.len()));
    for (at, rect) in boxes.iter().enumerate() {
        assert!(rect.size.width >= sizes[at].width && rect.size.height == sizes[at].height);
        let grown = |other: &Rect, by: f64| {
            let width = other.size.width + by * rect.size.width;
            Rect {
                size: Size { width, height: other.size.height + by * rect.size.height },
                ..*other
            }
        };
        assert!(outside(&grown(&page, -1.0), rect.centre) < SLACK, "box {at} leaves the page");
        assert!(boxes[..at].iter().all(|other| outside(&grown(other, 1.0), rect.centre) > 0.0));
    }
    for (arrow, route) in arrows.iter().zip(routes) {
        assert!(outside(&boxes[arrow.from], route.start).abs() < SLACK, "{arrow:?}");
        assert!(outside(&boxes[arrow.to], route.tip).abs() < SLACK, "{arrow:?}");
        let mut points = points_along(route);
        let neck = points.last().unwrap();
        assert!(((neck.y - route.tip.y).abs() - arrow.head_length).abs() < SLACK);
        points.extend([route.label, Point { x: route.label.x + arrow.label_width, ..route.label }]);
        for point in points {
            assert!(outside(&page, point) < SLACK, "{arrow:?} leaves the page");
            assert!(boxes.iter().all(|rect| outside(rect, point) > -SLACK), "{arrow:?} hits a box");
        }
    }
    layout
}

fn check_rows(list: &[(usize, usize, i64)], expected: &[usize]) -> Vec<Rect> {
    let sizes = vec![Size { width: 90.0, height: 30.0 }; expected.len()];
    let boxes = check(&sizes, &arrows(list.iter().copied())).boxes;
    let mut ys: Vec<_> = boxes.iter().map(|rect| rect.centre.y).collect();
    ys.sort_by(f64::total_cmp);
    ys.dedup();
    let rows: Vec<_> =
        boxes.iter().map(|rect| ys.partition_point(|y| *y < rect.centre.y)).collect();
    assert_eq!(rows, expected);
    boxes
}

#[test]
fn callers_are_just_above_their_callees() {
    check_rows(&[], &[]);
    check_rows(&[], &[0, 0]);
    check_rows(&[(0, 1, 1), (1, 2, 1), (3, 2, 1)], &[0, 1, 2, 1]);
}

#[test]
fn the_lightest_arrow_of_a_cycle_points_up() {
    check_rows(&[(0, 1, 1), (1, 2, 5), (2, 0, 5)], &[2, 0, 1]);
    check_rows(&[(2, 1, 5), (1, 2, 5), (0, 1, 5)], &[0, 1, 2]);
}

#[test]
fn the_heaviest_path_is_straight() {
    let boxes = check_rows(&[(0, 1, 1), (0, 2, 9), (0, 3, 1), (2, 4, 9)], &[0, 1, 1, 1, 2]);
    assert_eq!([boxes[2].centre.x, boxes[4].centre.x], [boxes[0].centre.x; 2]);
}

#[test]
fn a_shared_callee_goes_between_its_callers() {
    let boxes = check_rows(&[(0, 2, 1), (0, 3, 2), (1, 3, 1), (1, 4, 1)], &[0, 0, 1, 1, 1]);
    let left_of = |a: usize, b: usize| boxes[a].centre.x < boxes[b].centre.x;
    assert_eq!([left_of(2, 3), left_of(3, 4)], [left_of(0, 1); 2]);
}

#[test]
fn boxes_that_all_point_at_each_other_lay_out() {
    let all = (0..10).flat_map(|from| (0..10).map(move |to| (from, to, 1)));
    check(&[Size { width: 20.0, height: 20.0 }; 10], &arrows(all));
}

fn any_graph() -> impl Strategy<Value = (Vec<Size>, Vec<Arrow>)> {
    let size = (10.0..300.0, 20.0..160.0).prop_map(|(width, height)| Size { width, height });
    prop::collection::vec(size, 1..14).prop_flat_map(|sizes| {
        let list = prop::collection::vec((0..sizes.len(), 0..sizes.len(), 1i64..32), 0..30);
        (Just(sizes), list.prop_map(arrows))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn boxes_stay_apart_and_arrows_touch_only_their_own((sizes, arrows) in any_graph()) {
        check(&sizes, &arrows);
    }
}
