//! The questions that the watcher puts to one subject's profiles.

use std::time::Duration;

use async_trait::async_trait;
use flamelake_analysis::{Finding, Findings, Outcome, Scope};
use flamelake_api::query::{Pattern, Per, Selection, StackFilter};
use flamelake_api::watch::Presence;
use flamelake_api::{Inquiry, Options, QueryError, Question};
use flamelake_model::selector::Matcher;
use flamelake_model::time::DAY;
use flamelake_model::watch::{Evidence, Subject};
use flamelake_model::{Selector, TimeRange, UnixNanos};

use crate::Pace;
use crate::pace::{between, earlier};

const MAX_FINDINGS: usize = 200;
const CYCLES: [Duration; 2] = [DAY, DAY.saturating_mul(7)];
/// A change is usual if this much of it was there a cycle ago.
const USUAL: f64 = 0.5;

/// The query engine, as far as the watcher needs it.
#[async_trait]
pub trait Profiles: Send + Sync {
    async fn presences(
        &self,
        service: &str,
        window: TimeRange,
    ) -> Result<Vec<Presence>, QueryError>;

    async fn findings(&self, inquiry: &Inquiry) -> Result<Findings, QueryError>;
}

#[derive(Debug, Clone)]
pub(crate) struct Side {
    pub selector: Selector,
    pub window: TimeRange,
}

impl Side {
    pub fn of(evidence: &Evidence) -> Result<Self, QueryError> {
        Ok(Self { selector: evidence.select.parse()?, window: between(evidence.from, evidence.to) })
    }

    pub fn during(&self, window: TimeRange) -> Self {
        Self { window, ..self.clone() }
    }

    pub fn with(mut self, matcher: Option<Matcher>) -> Self {
        self.selector.matchers.extend(matcher);
        self
    }

    pub fn evidence(&self) -> Evidence {
        Evidence {
            select: self.selector.to_string(),
            from: self.window.start(),
            to: self.window.end(),
        }
    }

    fn selection(&self, type_name: &str) -> Selection {
        let (type_name, selector) = (Some(type_name.to_owned()), self.selector.clone());
        Selection { type_name, selector, range: self.window, hints: false, as_of: None }
    }
}

/// How one function differs between two sides.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Measured {
    /// What an instance had of it in the baseline: on average, and at most.
    pub base_mean: f64,
    pub base_peak: f64,
    /// What the load does not explain, as a share of the total, and the upper end of its interval.
    pub share: f64,
    pub highest_share: f64,
    /// How many ran on the later side.
    pub instances: f64,
}

/// One look at one subject.
#[derive(Clone)]
pub(crate) struct Asker<'a> {
    pub profiles: &'a dyn Profiles,
    pub subject: &'a Subject,
    /// Matches the subject.
    pub selector: Selector,
    /// The type of its CPU time.
    pub cpu_type: &'a str,
    /// Stacks through these are left out.
    pub ignored: Vec<Pattern>,
    pub pace: Pace,
    /// Its profiles are complete until then. That is its clock, so a backlog only delays the looks.
    pub now: UnixNanos,
}

impl Asker<'_> {
    pub fn during(&self, window: TimeRange) -> Side {
        Side { selector: self.selector.clone(), window }
    }

    pub fn last(&self, rounds: u32) -> Side {
        self.during(self.pace.last(rounds, self.now))
    }

    /// `threshold` is the least share of the total that counts.
    pub fn inquiry(
        &self,
        question: Question,
        type_name: &str,
        side: &Side,
        threshold: f64,
    ) -> Inquiry {
        Inquiry {
            question,
            selection: side.selection(type_name),
            base: None,
            filter: StackFilter { ignore: self.ignored.clone(), ..StackFilter::default() },
            absolute: false,
            per: if question == Question::Onsets { Per::Total } else { Per::Instance },
            hide: Vec::new(),
            options: Options { threshold, function: None, judges_code: true },
            limit: MAX_FINDINGS,
        }
    }

    pub fn comparison(&self, type_name: &str, [base, now]: [&Side; 2], threshold: f64) -> Inquiry {
        let inquiry = self.inquiry(Question::Changes, type_name, now, threshold);
        Inquiry { base: Some(base.selection(type_name)), ..inquiry }
    }

    /// `None` if a side has no profiles.
    pub async fn measure(
        &self,
        type_name: &str,
        function: &str,
        scope: Scope,
        sides: [&Side; 2],
    ) -> Result<Option<Measured>, QueryError> {
        let mut inquiry = self.comparison(type_name, sides, 0.0);
        inquiry.options.function = Some(function.to_owned());
        let Findings { answer, summary, .. } = self.profiles.findings(&inquiry).await?;
        if answer.outcome == Outcome::NotEnoughEvidence {
            return Ok(None);
        }
        let absent = Measured { instances: summary.mean_instances, ..Measured::default() };
        // A function that calls nothing has only a total, and one that does nothing itself no own value.
        let found =
            answer.findings.iter().find(|one| one.scope == scope).or(answer.findings.first());
        Ok(Some(found.map_or(absent, |Finding { size, share, .. }| Measured {
            base_mean: size.base,
            base_peak: answer.base_peak.unwrap_or(0.0),
            share: *share,
            highest_share:
                answer.whole.filter(|whole| *whole > 0.0).map_or(0.0, |whole| size.high / whole),
            ..absent
        })))
    }

    /// The same of a finding's function.
    pub async fn measure_again(
        &self,
        finding: &Finding,
        sides: [&Side; 2],
    ) -> Result<Option<Measured>, QueryError> {
        let Some(function) = &finding.function else { return Ok(None) };
        self.measure(&finding.type_name, function, finding.scope, sides).await
    }

    /// Whether its function changed in the same way between these windows a day or a week ago, as with a nightly job.
    pub async fn is_usual(
        &self,
        finding: &Finding,
        windows: [TimeRange; 2],
    ) -> Result<bool, QueryError> {
        for cycle in CYCLES {
            let [before, after] = windows.map(|window| self.during(earlier(window, cycle)));
            let Some(then) = self.measure_again(finding, [&before, &after]).await? else {
                continue;
            };
            if then.share / finding.share >= USUAL {
                return Ok(true);
            }
            // It did not exist then, yet it is older than this change. So it may have been renamed since.
            if then.base_mean == 0.0 && finding.size.base > 0.0 {
                let least = USUAL * finding.share.abs();
                let inquiry = self.comparison(&finding.type_name, [&before, &after], least);
                let changes = self.profiles.findings(&inquiry).await?.answer.findings;
                let is_like =
                    |one: &Finding| (USUAL..=1.0 / USUAL).contains(&(one.share / finding.share));
                if changes.iter().any(is_like) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
