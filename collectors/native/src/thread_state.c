#include "thread_state.h"

__thread struct local local;
bool recording;
