//! A writer that dies at any step of migrating the store that the first release wrote.

use std::sync::Arc;

use flamelake_ingester::{Ingester, Sealing};
use flamelake_store::{FORMAT, Objects, Store};

use super::world::{Bucket, Faulty, Line};
use crate::support::lake::{Lake, at};
use crate::support::{files_under, source_path};

async fn answers(objects: &Objects) -> Vec<String> {
    let lake = Lake::on(objects.clone());
    let state = lake.store.catalog.refresh().await.unwrap();
    let mut answers = vec![format!("{:?} {:?} {:?}", state.settings, state.pins, state.captures)];
    for query in ["type=cpu", "type=inuse_space", "type=cpu&by=line", "select=service=old"] {
        answers.push(format!("{:?}", lake.merge(query).await.unwrap()));
    }
    answers
}

#[tokio::test]
async fn a_migration_that_is_cut_short_at_any_request_is_finished_by_the_next_writer() {
    let (fixture, now) = (source_path("fixtures/format-1"), at(86_400 + 600));
    let mut expected = None;
    for steps in 0.. {
        let bucket = Arc::<Bucket>::default();
        let objects = Objects::new(bucket.files.clone());
        for path in files_under(&fixture) {
            objects
                .create(&path, std::fs::read(fixture.join(&path)).unwrap().into())
                .await
                .unwrap();
        }
        if expected.is_none() {
            expected = Some(answers(&objects).await);
        }
        let migrate = async |objects: Objects| {
            let store = Arc::new(Store::new(objects));
            store.migrate(now).await.unwrap();
            Ingester::new(store, Arc::new(move || now))
                .maintain(Sealing::Everything)
                .await
                .unwrap();
        };
        let line = Line::new(&bucket, 0, 0);
        let is_whole =
            line.run(steps, migrate(Objects::new(Arc::new(Faulty(line.clone()))))).await.is_some();
        assert_eq!(Some(answers(&objects).await), expected, "after {steps} steps");

        Store::new(objects.clone()).check_catalog_is_current().await.unwrap();
        migrate(objects.clone()).await;
        assert_eq!(Some(answers(&objects).await), expected, "finished after {steps} steps");
        let listing = Lake::on(objects).listing().await;
        assert_eq!(
            (listing.format, listing.manifests.len(), listing.rollups().count()),
            (FORMAT, 1, 2)
        );
        if is_whole {
            return assert!(steps > 100, "a whole migration took only {steps} steps");
        }
    }
}
