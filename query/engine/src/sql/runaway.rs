//! Refuses the usual runaway statements at once, and by name. The others meet the limits of the
//! process that they run in.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, FieldRef, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Query, TableFactor, Visit, Visitor};
use flamelake_api::QueryError;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Planning recurses on a statement's nesting, as deep as its limits allow.
const STACK_BYTES: usize = 64 << 20;
const MAX_TABLES: u64 = 256;
/// From one call of a function, which is for up to 8,192 rows.
const MAX_CALL_BYTES: f64 = (256 << 20) as f64;
const GROWING: [&str; 9] = [
    "repeat",
    "lpad",
    "rpad",
    "replace",
    "regexp_replace",
    "array_repeat",
    "array_resize",
    "range",
    "generate_series",
];

/// Runs work on SQL's own threads, which have deep stacks, and which nothing else waits for.
pub async fn on_sql_threads<T: Send + 'static>(
    work: impl Future<Output = Result<T, QueryError>> + Send + 'static,
) -> Result<T, QueryError> {
    static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("sql");
        builder.thread_stack_size(STACK_BYTES).enable_all().build()
    });
    let threads = THREADS.as_ref().map_err(|error| QueryError::Internal(error.to_string()))?;
    let done = AbortOnDropHandle::new(threads.spawn(work)).await;
    done.unwrap_or_else(|panic| Err(QueryError::Internal(panic.to_string())))
}

/// A `WITH` name is planned anew wherever it is used, so a chain of them can double at each step.
pub fn check_tables(query: &Query) -> Result<(), QueryError> {
    #[derive(Default)]
    struct Counter {
        named: HashMap<String, u64>,
        /// For each open query: its tables so far, and the names of its `WITH` that are yet to close.
        open: Vec<(u64, Vec<String>)>,
    }
    impl Visitor for Counter {
        type Break = ();

        fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
            let names = query.with.iter().flat_map(|with| &with.cte_tables).rev();
            self.open.push((0, names.map(|one| one.alias.name.value.to_lowercase()).collect()));
            ControlFlow::Continue(())
        }

        fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
            if let (TableFactor::Table { name, .. }, Some((tables, _))) =
                (table, self.open.last_mut())
            {
                let name = name
                    .0
                    .last()
                    .and_then(|part| part.as_ident())
                    .map(|name| name.value.to_lowercase());
                *tables += name.and_then(|name| self.named.get(&name).copied()).unwrap_or(1);
            }
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            let tables = self.open.pop().map_or(0, |(tables, _)| tables).max(1);
            if let Some((outer, names)) = self.open.last_mut() {
                match names.pop() {
                    Some(name) => {
                        let known = self.named.entry(name).or_default();
                        *known = tables.max(*known);
                    }
                    None => *outer += tables,
                }
            }
            if tables > MAX_TABLES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    let refusal =
        || format!("the SQL reads over {MAX_TABLES} tables, once each WITH is written out");
    query
        .visit(&mut Counter::default())
        .break_value()
        .map_or(Ok(()), |()| Err(QueryError::TooLarge(refusal())))
}

/// Puts a check of their size before the functions that make much out of little.
pub fn bound_functions(context: &SessionContext) {
    let state = context.state();
    for function in GROWING.iter().filter_map(|name| state.scalar_functions().get(*name)) {
        context.register_udf(ScalarUDF::new_from_impl(Bounded(function.clone())));
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(1));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        if result_bytes(self.name(), &arguments, call.number_rows) > MAX_CALL_BYTES {
            let message =
                format!("{}() could make over {MAX_CALL_BYTES} bytes at once", self.name());
            return Err(crate::datafusion_error(QueryError::TooLarge(message)));
        }
        self.0.invoke_with_args(call)
    }
}

/// Roughly. An argument has one value, or one for each row.
fn result_bytes(function: &str, arguments: &[ArrayRef], rows: usize) -> f64 {
    let each = |at: usize, read: fn(&ArrayRef) -> Option<Vec<f64>>, absent: f64| {
        let values = arguments.get(at).and_then(read).unwrap_or_else(|| vec![absent]);
        values.into_iter().cycle().take(rows.max(1))
    };
    let products = |a: &mut dyn Iterator<Item = f64>, b: &mut dyn Iterator<Item = f64>| {
        a.zip(b).map(|(a, b)| (a * b).max(0.0)).sum()
    };
    match function {
        "repeat" | "array_repeat" => products(&mut each(0, sizes, 0.0), &mut each(1, numbers, 0.0)),
        "lpad" | "rpad" | "array_resize" => {
            products(&mut each(2, sizes, 8.0), &mut each(1, numbers, 0.0))
        }
        "replace" | "regexp_replace" => {
            products(&mut each(0, sizes, 0.0), &mut each(2, sizes, 0.0))
        }
        _ => {
            let spans = each(1, numbers, 0.0).zip(each(0, numbers, 0.0));
            let mut spans = spans.map(|(to, from)| 8.0 * (to - from).abs());
            products(&mut spans, &mut each(2, numbers, 1.0).map(|step| 1.0 / step.abs().max(1.0)))
        }
    }
}

/// Times and intervals in nanoseconds. Nulls are left out of sums by being NaN.
fn numbers(array: &ArrayRef) -> Option<Vec<f64>> {
    if let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let days = |months: i32, days: i32| 28.0 * f64::from(months) + f64::from(days);
        let nanos = intervals.iter().map(|one| {
            one.map_or(f64::NAN, |one| {
                days(one.months, one.days) * 86_400e9 + one.nanoseconds as f64
            })
        });
        return Some(nanos.collect());
    }
    let array = match array.data_type().is_temporal() {
        true => &cast(array, &DataType::Timestamp(TimeUnit::Nanosecond, None)).ok()?,
        false => array,
    };
    let whole = cast(array, &DataType::Int64).ok()?;
    Some(
        whole
            .as_primitive::<Int64Type>()
            .iter()
            .map(|one| one.map_or(f64::NAN, |one| one as f64))
            .collect(),
    )
}

fn sizes(array: &ArrayRef) -> Option<Vec<f64>> {
    let is_text =
        matches!(array.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    if is_text {
        return numbers(&length(array).ok()?);
    }
    Some(vec![array.to_data().get_slice_memory_size().ok()? as f64 / array.len().max(1) as f64])
}
