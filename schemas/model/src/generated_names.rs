//! Names that a JVM makes anew in each process. Left as they are, one function would be many.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// In each, the first group is what stays.
const RULES: [&str; 7] = [
    r"(\$\$Lambda)(?:\$\d+)?(?:[/.+_](?:0x[0-9a-f]+|\d+))*",
    r"(LambdaForm\$[A-Z]+)\d*(?:[/.+](?:0x[0-9a-f]+|\d+))*",
    r"(\$\$?\w+)[/.+]0x[0-9a-f]{12,16}",
    r"(jdk[./]proxy|\$Proxy)\d+",
    r"(reflect[./]Generated\w*?Accessor)\d+",
    r"(\$\$(?:Enhancer|FastClass)By\w+)\$\$[0-9a-f]+",
    r"(\$(?:HibernateProxy|MockitoMock|ByteBuddy))\$[0-9A-Za-z]+",
];

/// `None` for a name that is the same in every process, as nearly all are.
pub fn lasting(name: &str) -> Option<String> {
    static COMPILED: LazyLock<[Regex; RULES.len()]> =
        LazyLock::new(|| RULES.map(|rule| Regex::new(rule).expect("the rules are tested")));
    // Every frame of every profile comes here.
    let is_accessor = name.starts_with(['j', 's', 'L']) && name.contains("Accessor");
    if !is_accessor && !name.contains('$') {
        return None;
    }
    let mut lasting = None;
    for rule in &*COMPILED {
        if let Cow::Owned(changed) = rule.replace_all(lasting.as_deref().unwrap_or(name), "$1") {
            lasting = Some(changed);
        }
    }
    lasting.filter(|lasting| lasting != name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_between_processes_is_dropped() {
        for (name, expected) in [
            ("App$$Lambda$1.0x00007f3261000a08.accept", "App$$Lambda.accept"),
            ("a/App$$Lambda/0x00007f83b7001000.run", "a/App$$Lambda.run"),
            ("App$$Lambda$36+0x0000000800c0a408.1831932724.add", "App$$Lambda.add"),
            (
                "java.lang.invoke.LambdaForm$DMH.0x00007f3261004400.invokeStatic",
                "java.lang.invoke.LambdaForm$DMH.invokeStatic",
            ),
            ("App$$InjectedInvoker/0x00007f3261004400.invoke", "App$$InjectedInvoker.invoke"),
            ("jdk.proxy2.$Proxy71.find", "jdk.proxy.$Proxy.find"),
            (
                "jdk/internal/reflect/GeneratedMethodAccessor12.invoke",
                "jdk/internal/reflect/GeneratedMethodAccessor.invoke",
            ),
            ("Shop$$EnhancerBySpringCGLIB$$1a2b3c4d.buy", "Shop$$EnhancerBySpringCGLIB.buy"),
            ("Order$HibernateProxy$Xy12AbCd.getId", "Order$HibernateProxy.getId"),
        ] {
            assert_eq!(lasting(name).as_deref(), Some(expected));
            assert_eq!(lasting(expected), None);
        }
        for name in ["App.lambda$main$0", "App$1.run", "main.func1", "scala.Some$.apply"] {
            assert_eq!(lasting(name), None);
        }
    }
}
