/* The built-in engines. Each backend folder defines one, even in a build without its library. */
#ifndef HW_BUILTIN_H
#define HW_BUILTIN_H

#include "plugin/engine/engine.h"

extern const struct hw_engine_ops hw_local_engine; /* wire_id 1 */
extern const struct hw_engine_ops hw_verbs_engine; /* wire_id 2 */
extern const struct hw_engine_ops hw_ucx_engine;   /* wire_id 3 */
extern const struct hw_engine_ops hw_tcp_engine;   /* wire_id 4 */

#endif
