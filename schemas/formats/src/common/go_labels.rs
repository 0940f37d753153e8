//! A goroutine's labels, as Go prints them: `{"a":"b", "c":"\xfe"}`.

use flamelake_model::LabelValue;

use crate::common::text::escaped;

/// Past this, a line is taken for malformed.
const MAX_PAIRS: usize = 4096;

pub fn parse(text: &str) -> Option<Vec<(String, LabelValue)>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?;
    let mut pairs = Vec::new();
    while !rest.is_empty() && pairs.len() < MAX_PAIRS {
        let name = unquote(&mut rest)?;
        rest = rest.strip_prefix(':')?;
        pairs.push((name, LabelValue::Text(unquote(&mut rest)?)));
        rest = rest.strip_prefix(',').unwrap_or(rest);
    }
    rest.is_empty().then_some(pairs)
}

/// Takes one Go string literal off the front.
fn unquote(rest: &mut &str) -> Option<String> {
    let mut chars = rest.trim_start().strip_prefix('"')?.chars();
    let mut bytes = Vec::new();
    let code = |chars: &mut std::str::Chars<'_>, digits| {
        (0..digits).try_fold(0u32, |code, _| Some(code << 4 | chars.next()?.to_digit(16)?))
    };
    loop {
        let char = match chars.next()? {
            '"' => break,
            '\\' => match chars.next()? {
                'x' => {
                    bytes.push(code(&mut chars, 2)? as u8);
                    continue;
                }
                'u' => char::from_u32(code(&mut chars, 4)?)?,
                'U' => char::from_u32(code(&mut chars, 8)?)?,
                // These stand for the control characters from 7 on.
                letter => "abtnvfr".find(letter).map_or(letter, |at| char::from(7 + at as u8)),
            },
            plain => plain,
        };
        bytes.extend(char.encode_utf8(&mut [0; 4]).bytes());
    }
    *rest = chars.as_str();
    Some(escaped(&bytes).into_owned())
}
