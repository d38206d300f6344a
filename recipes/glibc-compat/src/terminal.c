/* A terminal's speed, which is a number of baud from glibc 2.42 on, and was a code such as B9600.
 *
 * An older glibc can set only the rates that have a code, and refuses the others with EINVAL.
 */
#include <errno.h>
#include <termios.h>

#include "compat.h"

#define RATE(baud) {baud, B##baud}

static const struct rate {
    speed_t baud, code;
} RATES[] = {
    RATE(0),       RATE(50),      RATE(75),      RATE(110),     RATE(134),     RATE(150),
    RATE(200),     RATE(300),     RATE(600),     RATE(1200),    RATE(1800),    RATE(2400),
    RATE(4800),    RATE(9600),    RATE(19200),   RATE(38400),   RATE(57600),   RATE(115200),
    RATE(230400),  RATE(460800),  RATE(500000),  RATE(576000),  RATE(921600),  RATE(1000000),
    RATE(1152000), RATE(1500000), RATE(2000000), RATE(2500000), RATE(3000000), RATE(3500000),
    RATE(4000000),
};
static const struct rate *const END_OF_RATES = RATES + sizeof RATES / sizeof *RATES;

static speed_t baud_of(speed_t code) {
    for (const struct rate *rate = RATES; rate < END_OF_RATES; rate++)
        if (rate->code == code) return rate->baud;
    return 0;
}

static int set_baud(int (*set_code)(struct termios *, speed_t), struct termios *terminal,
                    speed_t baud) {
    for (const struct rate *rate = RATES; rate < END_OF_RATES; rate++)
        if (rate->baud == baud) return set_code(terminal, rate->code);
    errno = EINVAL;
    return -1;
}

#define GETTER(name)                                                                \
    speed_t compat_##name(const struct termios *terminal);                          \
    FIND_IN_SYSTEM(name, "GLIBC_2.42")                                              \
    speed_t compat_##name(const struct termios *terminal) {                         \
        return system_##name ? system_##name(terminal) : baud_of(name(terminal));   \
    }                                                                               \
    SUPPLY(name)

#define SETTER(name)                                                                            \
    int compat_##name(struct termios *terminal, speed_t baud);                                  \
    FIND_IN_SYSTEM(name, "GLIBC_2.42")                                                          \
    int compat_##name(struct termios *terminal, speed_t baud) {                                 \
        return system_##name ? system_##name(terminal, baud) : set_baud(name, terminal, baud);  \
    }                                                                                           \
    SUPPLY(name)

GETTER(cfgetispeed);
GETTER(cfgetospeed);
SETTER(cfsetispeed);
SETTER(cfsetospeed);
SETTER(cfsetspeed);
