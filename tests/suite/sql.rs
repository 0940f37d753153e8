//! The tables and table functions.

use arrow::array::ArrayRef;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use flamelake_api::QueryError;
use flamelake_ingester::Sealing;
use flamelake_model::{Kind, Status};
use flamelake_store::block::Table;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::lake::{Lake, Sketch, cpu};
use crate::support::{assert_has, source_path};

/// Three sealed blocks: two hours of `api`, and one of `db`.
async fn lake() -> Lake {
    let lake = Lake::with([
        cpu("instance=a zone=eu", 0, "main;parse:7 30 thread=x span_id=s1, main 10"),
        cpu("instance=b zone=us", 60, "main;parse:7 5"),
        cpu("instance=a zone=eu", 3600, "main;parse:7 30, main;gc 50,  1"),
        Sketch::new("inuse_space", Kind::Gauge, "instance=a zone=eu", 0, "main;cache 100"),
        cpu("service=db instance=c", 0, "serve 7"),
    ])
    .await;
    lake.ingester.maintain(Sealing::Everything).await.unwrap();
    lake
}

struct Session(Lake);

#[async_trait]
impl AsyncDB for Session {
    type Error = QueryError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, QueryError> {
        let (batches, mut rows) = (self.0.batches(sql).await?, Vec::new());
        for batch in &batches {
            for row in 0..batch.num_rows() {
                let cell = |column: &ArrayRef| match array_value_to_string(column, row).unwrap() {
                    _ if column.is_null(row) => "NULL".to_owned(),
                    text if text.is_empty() => "(empty)".to_owned(),
                    text => text,
                };
                rows.push(batch.columns().iter().map(cell).collect());
            }
        }
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Text; batches[0].num_columns()], rows })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test]
async fn every_sqllogictest_file_passes() {
    let files: Vec<_> = std::fs::read_dir(source_path("sql")).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let mut runner = Runner::new(|| async { Ok(Session(lake().await)) });
        if let Err(failure) = runner.run_file_async(file.unwrap().path()).await {
            panic!("{failure}");
        }
    }
}

#[tokio::test]
async fn explain_shows_the_operators_of_every_kind_of_answer() {
    let lake = lake().await;
    let scan = "SampleScanExec: blocks=3, files=4, profiles=4, columns=[block, row, node, value]";
    for (call, operators) in [
        (
            "flamegraph('cpu')",
            &[
                "TreeWalk, metrics=[output_rows=1, elapsed_with_inputs=",
                "RollupScan: rollups=2, blocks=0, metrics=[output_rows=2",
            ][..],
        ),
        (
            "diff_flamegraph('cpu', base_select => 'instance=c')",
            &["TreeWalk, metrics=[output_rows=2"],
        ),
        ("top('cpu')", &["RollupScan"]),
        ("flamegraph('cpu', by => 'line')", &["FinalTreeMerge", "PartialTreeMerge", scan]),
        ("series('cpu')", &["AggregateExec", "SpreadOverSteps"]),
        ("series('cpu', focus => 'gc')", &["RollupSums"]),
        ("series('cpu', group_by => 'thread')", &["AggregateExec", "SampleScanExec"]),
    ] {
        let plan = lake.sql(&format!("EXPLAIN ANALYZE SELECT * FROM {call}")).await;
        operators.iter().for_each(|operator| assert_has(&plan, operator));
    }
}

#[tokio::test]
async fn a_statement_that_is_too_long_names_the_limit() {
    let sql = format!("SELECT '{}'", "x".repeat(70_000));
    assert_has(Lake::new().sql(&sql).await, "the limit is 65536 bytes");
}

#[tokio::test]
async fn the_tables_start_with_their_promised_columns() {
    let lake = Lake::new();
    for (table, expected) in [
        (
            "samples",
            "time service instance labels sample_labels type kind unit value function stack profile_id",
        ),
        (
            "profiles",
            "time duration service instance labels type kind unit period total source round capture_id status error profile_id",
        ),
        ("flamegraph()", "level value self label"),
        ("diff_flamegraph()", "level value self label valueRight selfRight"),
    ] {
        let batches = lake.batches(&format!("SELECT * FROM {table}")).await.unwrap();
        let names: Vec<_> =
            batches[0].schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        assert!(
            names.join(" ").starts_with(expected) && batches[0].num_rows() == 0,
            "{table}: {names:?}"
        );
    }
}

#[tokio::test]
async fn time_type_and_labels_prune_before_samples_are_read() {
    let lake = lake().await;
    for (filter, expected) in [
        ("true", "blocks=3, files=4, profiles=5"),
        ("time >= '2026-01-01T01:00:00Z'", "blocks=1, files=1, profiles=1"),
        ("type = 'inuse_space'", "blocks=1, files=1, profiles=1"),
        ("service = 'api' AND labels['zone'] = 'us'", "blocks=1, files=1, profiles=1"),
        ("instance ~ '^[bc]$'", "blocks=2, files=2, profiles=2"),
        ("time > now() + interval '1 hour'", "blocks=0, files=0, profiles=0"),
    ] {
        let plan =
            lake.sql(&format!("EXPLAIN SELECT max(value) FROM samples WHERE {filter}")).await;
        assert_has(plan, &format!("{expected}, columns=[value]"));
    }
}

#[tokio::test]
async fn conditions_on_stacks_and_sample_labels_are_tested_in_the_scan() {
    let lake = lake().await;
    for (filter, expected) in [
        ("array_has(stack, 'parse')", "65"),
        ("'parse' = ANY(stack) AND instance = 'a'", "60"),
        ("array_has(stack, 'pars')", ""),
        ("array_has(stack, 'main') AND NOT array_has(stack, 'gc')", "75"),
        ("NOT array_has(stack, 'main')", "8"),
        ("sample_labels['thread'] = 'x'", "30"),
        ("sample_labels['thread'] <> 'x'", ""),
        ("sample_labels['thread'] IS NULL AND array_has(stack, 'parse')", "35"),
        ("span_id LIKE 's%' OR trace_id = 't'", "30"),
    ] {
        let sql = |filter: &str| {
            format!("SELECT sum(value) FROM samples WHERE type = 'cpu' AND ({filter})")
        };
        assert_has(lake.sql(&format!("EXPLAIN {}", sql(filter))).await, "columns=[value]");
        // The second form can only be tested on every sample.
        let late = format!("({filter}) OR value < 0");
        assert_eq!(
            [lake.sql(&sql(filter)).await, lake.sql(&sql(&late)).await],
            [expected; 2],
            "{filter}"
        );
    }
}

/// Shown by deleting the files that must not be read.
#[tokio::test]
async fn a_query_reads_only_the_files_that_it_needs() {
    let written = lake().await;
    let state = written.listing().await;
    let delete = async |to_delete: &dyn Fn(&str, Table, &str) -> bool| {
        let files =
            state.blocks().flat_map(|block| block.files.iter().map(move |file| (block, file)));
        let paths = files.filter(|(block, file)| {
            to_delete(block.service.as_ref().unwrap(), file.table, &file.path)
        });
        written
            .store
            .objects
            .delete_all(paths.map(|(_, file)| file.path.clone()).collect())
            .await
            .unwrap();
        Lake::on(written.store.objects.clone())
    };
    let filter =
        "service = 'api' AND instance = 'a' AND type = 'cpu' AND time < '2026-01-01T01:00:00Z'";

    let lake = delete(&|service, _, path| {
        service == "db" || path.contains("hour=1") || path.contains("key=b/")
    })
    .await;
    assert_eq!(
        lake.folded("select=service=api,instance=a&to=3600").await,
        "main 10, main;parse 30"
    );
    assert_eq!(
        lake.sql(&format!("SELECT max(function) FROM samples WHERE {filter}")).await,
        "parse"
    );

    let lake = delete(&|_, table, _| matches!(table, Table::Tree | Table::Frames)).await;
    assert_eq!(lake.sql(&format!("SELECT sum(value) FROM samples WHERE {filter}")).await, "40");
    assert_has(lake.sql(&format!("SELECT stack FROM samples WHERE {filter}")).await, "is missing");

    let lake = delete(&|_, table, _| table == Table::Samples).await;
    assert_eq!(
        lake.series("select=service=api&to=3600&group_by=zone").await.unwrap().summary.total,
        Some(45)
    );
}

#[tokio::test]
async fn sql_changes_nothing_and_reaches_no_file() {
    let (lake, folder) = (lake().await, tempfile::tempdir().unwrap());
    let [secret, copy] =
        ["secret.csv", "copy.csv"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&secret, "a\n1\n").unwrap();
    for sql in [
        "DROP TABLE samples",
        "CREATE TABLE t AS SELECT 1",
        "CREATE VIEW v AS SELECT 1",
        "SELECT 1 INTO t",
        "DELETE FROM samples",
        "UPDATE profiles SET total = 0",
        "INSERT INTO profiles SELECT * FROM profiles",
        "SET datafusion.execution.batch_size = 1",
        "PREPARE p AS SELECT 1",
        &format!("COPY samples TO '{copy}'"),
        &format!("EXPLAIN ANALYZE COPY (SELECT 1) TO '{copy}'"),
        &format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'"),
    ] {
        assert_has(lake.sql(sql).await, "error: SQL here is read-only");
    }
    assert_has(lake.sql(&format!("SELECT * FROM '{secret}'")).await, "not found");
    assert!(!std::path::Path::new(&copy).exists());
    assert_eq!(lake.sql("SELECT count(*) FROM samples").await, "8");
}

#[tokio::test]
async fn every_recipe_of_the_cookbook_finds_its_answer() {
    let (early, late) = (86_400 - 5400, 86_400 - 600);
    let heap =
        |second, stacks| Sketch::new("inuse_space", Kind::Gauge, "instance=a", second, stacks);
    let lake = Lake::with([
        cpu("instance=a version=1.3", early, "main;work 1000000000"),
        cpu("instance=a version=1.4", late, "main;work 1000000000, main;parse;runtime.mallocgc 3000000000 thread=io trace_id=4bf92f3577b34da6a3ce929d0e0e4736 span_id=s"),
        cpu("instance=b version=1.4", late, "main;work 2000000000"),
        heap(early, "main;cache 100"),
        heap(late, "main;cache 900"),
        Sketch::new("mutex_delay", Kind::Delta, "instance=a", late, "main;flush;sync.(*Mutex).Unlock 5000000000"),
    ])
    .await;
    lake.add([cpu("instance=c", late, "").scraped(late, 60, Status::Failed("refused".into()))])
        .await;
    let page = std::fs::read_to_string(source_path("../docs/cookbook.md")).unwrap();
    let mut first_rows = Vec::new();
    for recipe in page.split("```sql\n").skip(1) {
        let rows = lake.sql(recipe.split("```").next().unwrap()).await;
        first_rows.push(rows.lines().next().unwrap_or_default().to_owned());
    }
    assert_eq!(
        first_rows,
        [
            "runtime.mallocgc|3.0|0.5",
            "api|a|0.4",
            "2026-01-01T23:50:00Z|0.3",
            "parse|3.0",
            "io|3.0",
            "runtime|3.0",
            "runtime.mallocgc|0.15|cores",
            "cache|100|900",
            "flush|5.0",
            "s|runtime.mallocgc|3000.0",
            "api|a|2026-01-01T23:50:00Z|0.4",
            "api|c|refused|1",
        ]
    );
}
