//! Matches a function's names across builds.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// What a compiler numbers or hashes anew, and what stands in its place.
const RULES: [(&str, &str); 8] = [
    // Rust: symbol and crate hashes, and closures in both manglings.
    (r"::h[0-9a-f]{16}$|\[[0-9a-f]{8,16}\]", ""),
    (r"\{closure(?:#\d+)?\}|\{\{closure\}\}", "{closure}"),
    // Go: generic shapes, closures and wrappers, a module's major version, a move into pkg/.
    (r"\[(?:go\.shape|\.\.\.).*\]", "[...]"),
    (r"([.-](?:func|gowrap|deferwrap|range))\d+(?:\.\d+)*", "$1"),
    (r"^([\w.-]+\.\w+/[\w.-]+/[\w-]+)(?:/v\d+)?(?:/pkg)?([/.])", "$1$2"),
    // Java's lambdas.
    (r"\$\$Lambda(?:\$\d+)?(?:[/.+_](?:0x[0-9a-f]+|\d+))*", "$$$$Lambda"),
    (r"(lambda\$\w+?)\$\d+", "$1"),
    // Clones by LLVM and GCC.
    (r"(?:\.(?:llvm|isra|constprop|part|cold)(?:\.\d+)?)+$| \[clone [^\]]*\]", ""),
];

/// The same for one function in two builds. Two closures of one function become one.
pub fn lasting(name: &str) -> String {
    static COMPILED: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile = |(pattern, with)| (Regex::new(pattern).expect("the rules are tested"), with);
        // Clones first, since their endings hide the others'.
        RULES.into_iter().rev().map(compile).collect()
    });
    COMPILED.iter().fold(name.to_owned(), |name, (rule, with)| {
        match rule.replace_all(&name, *with) {
            Cow::Borrowed(_) => name,
            Cow::Owned(changed) => changed,
        }
    })
}

/// For `focus`: these whole names, or if they are too many for a URL, what they all start with.
pub fn pattern(names: &[&str]) -> String {
    const MOST_BYTES: usize = 1500;
    let whole = names.iter().map(|name| regex::escape(name)).collect::<Vec<_>>().join("|");
    match names {
        [_] => format!("^{whole}$"),
        [first, .., last] if whole.len() > MOST_BYTES => {
            let shared: String = first
                .chars()
                .zip(last.chars())
                .take_while(|(a, b)| a == b)
                .map(|(a, _)| a)
                .collect();
            format!("^{}", regex::escape(&shared))
        }
        _ => format!("^(?:{whole})$"),
    }
}

/// Go's scheduler lands here at any point of any function, and takes samples from it by chance.
pub(crate) fn is_interruption(name: &str) -> bool {
    name.starts_with("runtime.asyncPreempt")
}

/// Code that allocates or waits on behalf of its caller.
pub(crate) fn is_plumbing(name: &str) -> bool {
    const STARTS: &str = "runtime. runtime/ internal/ sync. time. bytes. strings. slices. maps. bufio. io. \
                          alloc:: core:: std:: hashbrown:: java. jdk. malloc calloc realloc operator";
    STARTS.split(' ').any(|start| name.trim_start_matches(['<', '_']).starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_function_has_one_name_in_any_build() {
        for pair in [
            ["a::run::h0123456789abcdef", "a::run::hfedcba9876543210.llvm.77"],
            ["a[0123456789abcdef]::run::{closure#2}", "a::run::{{closure}}"],
            ["slices.Sort[go.shape.[]int,go.shape.int]", "slices.Sort[...]"],
            ["main.(*T[go.shape.string]).run.func1.2", "main.(*T[go.shape.int]).run.func7"],
            ["main.serve.gowrap1", "main.serve.gowrap2"],
            ["github.com/pingcap/tidb/executor.Run", "github.com/pingcap/tidb/pkg/executor.Run"],
            ["github.com/a/b/v2.Run", "github.com/a/b.Run"],
            ["A$$Lambda$12/0x0000000800c0a1.run", "A$$Lambda/0x00007f.run"],
            ["A.lambda$main$0", "A.lambda$main$3"],
            ["memcpy.isra.0.cold", "memcpy"],
        ] {
            assert_eq!(lasting(pair[0]), lasting(pair[1]));
        }
        for name in [
            "main.sha1",
            "main.func_a",
            "a::b<[u8; 16]>::c",
            "main.(*T).function2",
            "crypto/sha256.block",
        ] {
            assert_eq!(lasting(name), name);
        }
    }
}
