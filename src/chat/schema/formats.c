/* formats.c - the formats' grammars, as patterns in the syntax of regex.h. Each must match the whole
 * string. */
#include "chat/schema/formats.h"

#include "base/numbers.h"

/* RFC 3339. Year 0 and leap seconds are left out, since clients' date types refuse them. FOURTH is two digits
 * that are a multiple of 4, other than 00. */
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define LEAP_DAY "(\\d\\d" FOURTH "|" FOURTH "00)-02-29"
#define OTHER_DAY "(0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
#define DATE "(?!0000)(" LEAP_DAY "|\\d{4}-(" OTHER_DAY "))"
#define HOUR_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(\\.\\d+)?([Zz]|[+-]" HOUR_MINUTE ")"
/* ISO 8601's, as pydantic and zod write it: any unit can be left out, and seconds can have a fraction. */
#define DURATION "P(\\d+W|(?!$)(\\d+Y)?(\\d+M)?(\\d+D)?(T(?!$)(\\d+H)?(\\d+M)?(\\d+(\\.\\d+)?S)?)?)"

#define HEX "[0-9A-Fa-f]"
#define UUID HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"
#define UUID_VERSION(digit) HEX "{8}-" HEX "{4}-" digit HEX "{3}-[89ABab]" HEX "{3}-" HEX "{12}"

/* RFC 3986, appendix A. */
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define H16 HEX "{1,4}"
/* IPv6: `count` groups with their colons; and at most count + 1 groups, followed by "::". */
#define GROUPS(count) "(" H16 ":){" count "}"
#define UP_TO(count) "(" GROUPS("0," count) H16 ")?::"
#define IPV6_BEFORE_32_BITS                                                                                  \
    GROUPS("6")                                                                                              \
    "|::" GROUPS("5") "|" UP_TO("0") GROUPS("4") "|" UP_TO("1") GROUPS("3") "|" UP_TO("2")                   \
        GROUPS("2") "|" UP_TO("3") GROUPS("1") "|" UP_TO("4")
#define IPV6 "((" IPV6_BEFORE_32_BITS ")(" H16 ":" H16 "|" IPV4 ")|" UP_TO("5") H16 "|" UP_TO("6") ")"
#define IPV4_NETWORK IPV4 "(/(3[0-2]|[12]?\\d))?"
#define IPV6_NETWORK IPV6 "(/(12[0-8]|1[01]\\d|[1-9]?\\d))?"
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "(" URI_CHARACTER(":") "*@)?(\\[" IPV6 "\\]|" URI_CHARACTER("") "*)(:\\d*)?"
#define PATH URI_CHARACTER(":@/") "*"
#define HIERARCHY "(//" AUTHORITY "(/" PATH ")?|(?!//)" PATH ")"
#define QUERY_AND_FRAGMENT "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"

/* RFC 1123, and RFC 5321's mailbox without quoted names or address literals. */
#define LABEL(inner) "[A-Za-z0-9]([A-Za-z0-9-]" inner "[A-Za-z0-9])?"
#define HOSTNAME LABEL("{0,61}") "(\\." LABEL("{0,61}") ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" LABEL("*") "(\\." LABEL("*") ")*"

#define BASE64 "[A-Za-z0-9+/]"

static const struct {
    const char *name, *pattern;
    int longest; /* 0 for no limit */
} FORMATS[] = {
    {"date-time", DATE "[Tt]" TIME},
    {"date", DATE},
    {"time", TIME},
    {"duration", DURATION},
    {"email", EMAIL},
    {"hostname", HOSTNAME, 253},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"uri", SCHEME HIERARCHY QUERY_AND_FRAGMENT},
    {"uri-reference", "(" SCHEME "|(?![^/?#]*:))" HIERARCHY QUERY_AND_FRAGMENT},
    {"uuid", UUID},
    {"multi-host-uri", SCHEME "//" URI_CHARACTER(":@/?#\\[\\]") "*"},
    {"json-pointer", "(/([^~/]|~[01])*)*"},
    /* pydantic's. */
    {"uuid1", UUID_VERSION("1")},
    {"uuid3", UUID_VERSION("3")},
    {"uuid4", UUID_VERSION("4")},
    {"uuid5", UUID_VERSION("5")},
    {"uuid6", UUID_VERSION("6")},
    {"uuid7", UUID_VERSION("7")},
    {"uuid8", UUID_VERSION("8")},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"ipv4network", IPV4_NETWORK},
    {"ipv6network", IPV6_NETWORK},
    {"ipvanynetwork", IPV4_NETWORK "|" IPV6_NETWORK},
    {"ipv4interface", IPV4_NETWORK},
    {"ipv6interface", IPV6_NETWORK},
    {"ipvanyinterface", IPV4_NETWORK "|" IPV6_NETWORK},
    {"name-email", EMAIL "|[^<>@\\r\\n]+ <" EMAIL ">"},
    {"fraction", "-?\\d+(/[1-9]\\d*|\\.\\d+)?"},
    {"base64", "(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?"},
    {"base64url", "([\\w-]{4})*([\\w-]{2}(==)?|[\\w-]{3}=?)?"},
    /* zod's, where it gives no pattern of its own. */
    {"jwt", "[\\w-]+\\.[\\w-]+\\.[\\w-]*"},
};

/* These say what a string is for, and not how it is spelled. */
static const char FREE_FORMATS[] = "path file-path directory-path binary password";

bool string_format_pattern(span name, buffer *source, int *longest)
{
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (span_is(name, FORMATS[i].name)) {
            buffer_printf(source, "^(%s)$", FORMATS[i].pattern);
            if (FORMATS[i].longest)
                *longest = min_int(*longest, FORMATS[i].longest);
            return true;
        }
    return word_index(FREE_FORMATS, " ", name) >= 0;
}
