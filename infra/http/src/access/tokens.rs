//! The three tokens, and the browser sessions that are signed with them.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use flamelake_model::{Secret, UnixNanos};
use ring::hmac;
use subtle::ConstantTimeEq;

pub const SESSION_SECONDS: i64 = 7 * 24 * 3600;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    Read,
    /// Send profiles, and fetch an agent's orders.
    Write,
    /// The other two, and settings and captures.
    Admin,
}

impl Right {
    pub fn covers(self, needed: Self) -> bool {
        self == needed || self == Self::Admin
    }

    /// The tokens that have it, for a message.
    pub fn holders(self) -> &'static str {
        match self {
            Self::Read => "the read or admin token",
            Self::Write => "the write or admin token",
            Self::Admin => "the admin token",
        }
    }
}

/// With none, everyone may do everything. With any, nobody may do anything without one.
#[derive(Debug, Clone, Default)]
pub struct Tokens {
    pub read: Option<Secret>,
    pub write: Option<Secret>,
    pub admin: Option<Secret>,
}

impl Tokens {
    fn all(&self) -> impl Iterator<Item = (Right, &Secret)> {
        let all =
            [(Right::Admin, &self.admin), (Right::Read, &self.read), (Right::Write, &self.write)];
        all.into_iter().filter_map(|(right, token)| Some((right, token.as_ref()?)))
    }

    pub fn are_none(&self) -> bool {
        self.all().next().is_none()
    }

    /// Several, if one text serves as two tokens.
    pub fn rights_of(&self, given: &[u8]) -> Vec<Right> {
        let matching =
            self.all().filter(|(_, token)| token.reveal().as_bytes().ct_eq(given).into());
        matching.map(|(right, _)| right).collect()
    }

    pub fn admits(&self, given: Option<&[u8]>, needed: Right) -> bool {
        let rights = self.rights_of(given.unwrap_or_default());
        self.are_none() || rights.iter().any(|right| right.covers(needed))
    }

    /// A cookie's value. It does not hold the token, and ends when the token is changed.
    pub fn start_session(token: &[u8], now: UnixNanos) -> String {
        signed(token, now.seconds() + SESSION_SECONDS)
    }

    pub fn rights_of_session(&self, cookie: &str, now: UnixNanos) -> Vec<Right> {
        let end = cookie.split_once('.').and_then(|(end, _)| end.parse::<i64>().ok());
        let Some(end) = end.filter(|end| now.seconds() < *end) else { return Vec::new() };
        let has_signed = |token: &Secret| {
            signed(token.reveal().as_bytes(), end).as_bytes().ct_eq(cookie.as_bytes())
        };
        self.all().filter(|(_, token)| has_signed(token).into()).map(|(right, _)| right).collect()
    }
}

fn signed(token: &[u8], end: i64) -> String {
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, token),
        format!("session until {end}").as_bytes(),
    );
    format!("{end}.{}", URL_SAFE_NO_PAD.encode(tag))
}

/// From an `Authorization` header: a bearer token, or the password of any user.
pub fn presented(authorization: &[u8]) -> Option<Vec<u8>> {
    let (scheme, value) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    let pair = STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?;
    pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens() -> Tokens {
        Tokens { read: "r".parse().ok(), write: None, admin: "a".parse().ok() }
    }

    #[test]
    fn a_right_that_has_no_token_is_the_admins_alone() {
        let admitted = |given: Option<&str>| {
            [Right::Read, Right::Write, Right::Admin]
                .map(|right| tokens().admits(given.map(str::as_bytes), right))
        };
        assert_eq!(admitted(Some("a")), [true; 3]);
        assert_eq!(admitted(Some("r")), [true, false, false]);
        for nobody in [None, Some(""), Some("ra")] {
            assert_eq!(admitted(nobody), [false; 3]);
        }
    }

    #[test]
    fn a_session_ends_on_time_and_cannot_be_stretched() {
        let at = UnixNanos::from_seconds;
        let cookie = Tokens::start_session(b"r", at(0));
        assert_eq!(tokens().rights_of_session(&cookie, at(SESSION_SECONDS - 1)), [Right::Read]);
        assert_eq!(tokens().rights_of_session(&cookie, at(SESSION_SECONDS)), []);
        assert_eq!(tokens().rights_of_session(&format!("9{cookie}"), at(0)), []);
        assert_eq!(tokens().rights_of_session(&Tokens::start_session(b"old", at(0)), at(0)), []);
    }
}
